#include "core/cpu/cpu_backend.h"

#include <memory>
#include <optional>
#include <utility>

#include "core/base/log.h"
#include "core/cpu/cpu_ops.h"
#include "core/cpu/cpu_step_bytes.h"
#include "core/cpu/cpu_step_room.h"
#include "core/cpu/warm_up.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/matmul.h"
#include "core/kernels/parallel.h"
#include "core/nn/step_bracket.h"
#include "core/weights/adapter_slices.h"

namespace ballast {
namespace {

static_assert(kDraftedStepTokens < kLeastTokensToPack);

struct CpuStep {
  CpuStep(MemoryManager& memory, WeightStore& weights, StepTerms terms)
      : bracket(memory, weights, std::move(terms)) {}

  StepBracket bracket;
  std::optional<CpuOps> ops;
  ForwardResult result;
};

}  // namespace

void CpuBackend::WarmUp() {
  ballast::WarmUp(cpu_.threads, cpu_.bf16);
  Log(LogLevel::kInfo, "computing on {} threads with {}", ComputeThreads(), InstructionSetInUse());
}

StepRoom CpuBackend::RoomFor(const PlacedNetwork& placed, const StepSize& size) const {
  return CpuStepRoom(placed, size);
}

StepResult CpuBackend::Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) {
  const auto step =
      std::make_shared<CpuStep>(memory_, weights,
                                StepTerms{.tensors = CpuArenaBytes(placed.network, batch.shape()) +
                                                     (batch.adapted.empty() ? 0 : kAdapterStepBytes),
                                          .pass = {.looping = batch.more_to_come}});
  step->bracket.Run(
      [&] { step->result = placed.network.Forward(step->ops.emplace(weights, batch, cpu_.bf16)); });
  return {step->result.rows.rows(), step->result.scores.rows(), step,
          [ops = &*step->ops](const Segment& segment, int64_t count) { ops->Accept(segment, count); }};
}

}  // namespace ballast
