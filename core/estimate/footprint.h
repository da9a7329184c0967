#pragma once

#include <cstdint>

#include "core/state/state_layout.h"

namespace ballast {

// What a generation takes beside its steps and its state. The scheduler reserves by these, and the estimator
// adds them up.

// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;
// Longer text extends a reply's reservation.
inline constexpr int64_t kTextBytesPerToken = 16;

// A sequence's tokens, with the keys and tables of its blocks.
int64_t SequenceBytes(const StateLayout& layout, int64_t tokens, bool conversation);

}  // namespace ballast

// BRIDGE begin
#include "core/catalog/model_description.h"
#include "core/cpu/cpu_setup.h"
#include "core/cpu/cpu_step_bytes.h"
#include "core/estimate/gpu_step_bytes.h"
#include "core/estimate/program_room.h"
#include "core/memory/allowances.h"
#include "core/state/state_shape.h"
#include "core/weights/adapter_slices.h"
namespace ballast {
inline int64_t CpuTensorBytes(const ModelDescription& m, const CpuSetup&, int64_t tokens, int64_t rows,
                              bool spilled) {
  const StateShape s = m.state_shape(false);
  return CpuArenaBytes(m.network(), {tokens, rows, 0, spilled ? s.staged_slabs() * s.slab_bytes : 0});
}
inline int64_t CpuStepBytes(const ModelDescription& m, const CpuSetup& c, const StepSize& z) {
  return m.network().generates()
             ? CpuTensorBytes(m, c, z.tokens, z.jobs, true) + SamplerBytes(m.network().vocabulary)
             : CpuTensorBytes(m, c, z.tokens, 0, false);
}
inline int64_t GpuTensorBytes(const ModelDescription& m, DType a, int64_t tokens, int64_t rows,
                              int64_t longest) {
  return GpuStepBytes(m.network(), {a, m.state_layout().dtype, m.as_network().expanded_weights},
                      {tokens, rows, longest})
      .on_gpu;
}
inline int64_t GpuHostBytes(const ModelDescription& m, int64_t tokens, int64_t rows) {
  const StateShape s = m.state_shape(true);
  return GpuStepBytes(m.network(), {}, {tokens, rows, 0, s.staged_slabs() * s.slab_bytes}).on_host;
}
inline int64_t SequenceBytes(const StateShape& s, int64_t tokens, bool c) {
  return 4096 + tokens * (c ? 10 : 6) + s.PeakBlocks(tokens, kStepTokens) * s.bookkeeping_bytes();
}
inline int64_t SnapshotCount(int64_t p, int64_t s, int64_t c) {
  return std::min({(p - 1) / kBlockTokens, c / 2 / s, std::clamp<int64_t>((128 << 20) / s, 4, 64)});
}
}  // namespace ballast
// BRIDGE end
