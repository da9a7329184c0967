#include "core/tasks/paging_advisor.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/estimate/model_needs.h"

namespace ballast {
namespace {

constexpr auto kAdviceLifetime = std::chrono::minutes(1);
constexpr size_t kMostAdvice = 64;

// Nothing if no budget would do, or the estimator does not take the model.
std::optional<int64_t> BudgetWithoutPaging(const Model& model, const Workload& workload,
                                           const std::optional<TuningShape>& tuning,
                                           const Deployment& daemon) {
  if (model.options().offload > 0) return std::nullopt;
  try {
    const ModelNeeds needs(model.description(), model.weights().layout(), workload, daemon);
    if (!tuning) return daemon.vram > 0 ? needs.ResidentVram() : needs.ResidentBudget();
    const TuningBudgets budgets = needs.Tuning(*tuning);
    return daemon.vram > 0 ? budgets.resident_vram : budgets.resident;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void PagingAdvisor::Review(const Caller& caller, const Model& model, const Workload& workload,
                           const std::optional<TuningShape>& tuning) {
  if (!caller.trace().Read().timings.paging_dominates()) return;
  if (Clock::now() >= expiry_ || budgets_.size() > kMostAdvice) {
    budgets_.clear();
    expiry_ = Clock::now() + kAdviceLifetime;
  }
  const Model& base = model.base() == nullptr ? model : *model.base();
  // Lengths are rounded, so that a growing answer does not ask anew at every token.
  Workload rounded = workload;
  if (workload.length && base.kind() != ModelKind::kProgram)
    rounded.length = std::min(RoundUp(*workload.length, kStepTokens), base.context());
  const Deployment daemon = deployment_(base.description());
  const auto [entry, added] =
      budgets_.try_emplace({base.name(), rounded.batch, rounded.length, tuning ? tuning->parameters : 0});
  std::optional<int64_t>& budget = entry->second;
  if (added) budget = BudgetWithoutPaging(base, rounded, tuning, daemon);

  const bool on_gpu = daemon.vram > 0;
  const int64_t needed = budget ? *budget + (on_gpu ? 0 : cached_bytes_()) : 0;
  std::optional<PagingAdvice> advice;
  // A model that fits already is being read for the first time, or shares the budget with others.
  if (needed > (on_gpu ? daemon.vram : daemon.memory))
    advice = {base.device_name(), RoundUp(needed + Allowances::kFloorNoise, kMiB)};
  caller.trace().SetAdvice(std::move(advice));
}

}  // namespace ballast
