#include "core/nn/step_bracket.h"

#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/memory/step_arena.h"

namespace ballast {

StepBracket::StepBracket(MemoryManager& memory, WeightStore& weights, StepTerms terms)
    : memory_(memory),
      weights_(weights),
      terms_(std::move(terms)),
      beside_(memory.Charge(Purpose::kActivations, terms_.beside)) {
  if (weights.gpu() != nullptr) return;
  Reservation tensors = memory.Charge(Purpose::kActivations, terms_.tensors);
  if (terms_.open_arena) {
    arena_ = terms_.open_arena(std::move(tensors));
  } else {
    arena_ = std::make_unique<StepArena>(std::move(tensors));
  }
}

int64_t StepBracket::RunOnCpu(const std::function<void()>& work) {
  const Arena::Use use(*arena_);
  const WeightStore::Pass pass = weights_.Begin(terms_.pass);
  try {
    work();
  } catch (...) {
    arena_->RethrowRefusal();
    throw;
  }
  return arena_->extended_bytes();
}

int64_t StepBracket::TryOnGpu(const std::function<void()>& work) {
  Accelerator& gpu = *weights_.gpu();
  const int64_t charged = terms_.tensors + gpu.traits().scratch_bytes;
  int64_t peak = 0;
  int64_t kept = 0;  // Experts that came to stay, which the peak counts but which have their own charges.
  {
    const Reservation charge = memory_.Charge(Purpose::kActivations, charged, gpu.id());
    const WeightStore::Pass pass = weights_.Begin(terms_.pass);
    const auto weight_bytes = [&] { return memory_.Snapshot(gpu.id()).ledger.of(Purpose::kWeights).used(); };
    const int64_t before = weight_bytes();
    const StepScope scope(gpu, peak);
    work();
    kept = weight_bytes() - before;
  }
  return peak - kept - charged;
}

int64_t StepBracket::RunOnGpu(const std::function<void()>& work) {
  const DevicePager::Step driving = weights_.DriveGpu();
  for (int tries_left = terms_.repeatable ? 1 : 0;; --tries_left) {
    try {
      return TryOnGpu(work);
    } catch (const Error& error) {
      weights_.RequireLiveGpu();
      if (error.code() != ErrorCode::kDeviceFull) throw;
      weights_.ShedGpu();
      if (tries_left == 0) throw;
    }
  }
}

void StepBracket::Run(const std::function<void()>& work) {
  int64_t excess = 0;
  try {
    excess = arena_ ? RunOnCpu(work) : RunOnGpu(work);
  } catch (const Error&) {
    weights_.Verify();  // A changed file may be what made the work fail.
    throw;
  }
  weights_.Verify();
  if (excess <= 0) return;
  if (terms_.guessed) {
    Log(LogLevel::kDebug, "a run of {} was given {} for tensors, and took {} more", Quoted(weights_.name()),
        FormatBytes(terms_.tensors), FormatBytes(excess));
  } else {
    Log(LogLevel::kWarning, "a step of {} needed {} more than was reserved for it", Quoted(weights_.name()),
        FormatBytes(excess));
  }
}

}  // namespace ballast
