#include "core/estimate/tables/mixture.h"

#include <cmath>
#include <optional>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/estimate/expert_hit_rate.h"

namespace ballast {
namespace {

// A modest NVMe drive's.
constexpr int64_t kUsualReadRate = 2 * kGiB;

v1::ExpertPagingEstimate PagingAt(int64_t budget, const Placement& placement, std::optional<double> hit_rate,
                                  const v1::MixtureEstimate& mixture) {
  v1::ExpertPagingEstimate out;
  out.set_budget_bytes(budget);
  out.set_resident_share(placement.resident_expert_share);
  out.set_hit_rate(hit_rate.value_or(ExpectedHitRate(placement.resident_expert_share)));
  const int64_t read =
      placement.streamed_dense_bytes +
      std::llround((1 - out.hit_rate()) * static_cast<double>(mixture.expert_bytes_per_token()));
  out.set_read_bytes_per_token(read);
  if (read > 0)
    out.set_max_tokens_per_second(static_cast<double>(mixture.read_bytes_per_second()) /
                                  static_cast<double>(read));
  return out;
}

}  // namespace

v1::MixtureEstimate EstimateMixture(const ModelDescription& model, const ModelNeeds& needs,
                                    const v1::EstimateRequest& request, const Deployment& daemon) {
  const bool sensible = request.hit_rate() >= 0 && request.hit_rate() <= 1;
  if (!sensible) FailArgument("the hit rate is {}, but it must be from 0 to 1", request.hit_rate());
  const int64_t read_rate =
      request.has_read_bytes_per_second() ? request.read_bytes_per_second() : kUsualReadRate;
  if (read_rate < 1)
    FailArgument("the rate of reading is {} bytes a second, but it must be above 0", read_rate);

  const ExpertSums& experts = needs.experts;
  v1::MixtureEstimate out;
  out.set_experts(experts.count);
  out.set_experts_per_token(experts.count_per_token);
  out.set_active_parameters(model.parameters - experts.idle_parameters);
  out.set_dense_bytes(model.weight_bytes - experts.bytes);
  out.set_expert_bytes(experts.bytes);
  out.set_expert_bytes_per_token(experts.bytes_per_token);
  out.set_dense_budget_bytes(needs.BudgetForExperts(0));
  out.set_read_bytes_per_second(read_rate);

  const bool gpu = daemon.vram > 0;
  std::optional<double> given;
  if (request.has_hit_rate()) given = request.hit_rate();
  if (const Placement placement = needs.Place(daemon.memory, daemon.vram); placement.runs)
    *out.mutable_paging() = PagingAt(gpu ? daemon.vram : daemon.memory, placement, given, out);
  out.set_hit_rate_source(
      Format("{} those of granite-3.1-1b-a400m-instruct on prose and code, and this model's may differ.",
             given ? "The hit rate at this budget was given. The others are" : "Hit rates are"));

  for (const double share : {0.125, 0.25, 0.5, 0.75}) {
    const int64_t budget = needs.BudgetForExperts(share);
    // A small model's shares may all fit in one budget.
    if (!out.alternatives().empty() && out.alternatives().rbegin()->budget_bytes() == budget) continue;
    const Placement placement = gpu ? needs.Place(daemon.memory, budget) : needs.Place(budget, 0);
    if (placement.runs) *out.add_alternatives() = PagingAt(budget, placement, std::nullopt, out);
  }
  return out;
}

}  // namespace ballast
