#pragma once

#include <cstdint>

#include "core/base/bf16_products.h"
#include "core/plan/blueprint.h"

namespace ballast {

// What requests take. The scheduler reserves by these, and the estimator adds them up.

// The most tokens of a prompt in one step. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kStepTokens = 256;
// What is left for any request once models have taken what never leaves.
inline constexpr int64_t kLeastWorkingBytes = 16 << 20;
// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;
// Longer text extends a reply's reservation.
inline constexpr int64_t kTextBytesPerToken = 16;
// Weights come back far more cheaply than state is recomputed, so the caches never give way to them. This
// cap, on each, is what leaves them room.
inline constexpr int64_t kRoomPerCacheByte = 4;
// Fewer tokens than this do not repay the overhead of multiplying with ATen.
inline constexpr int64_t kLeastAtenTokens = 32;

// An adapter is applied this much at a time: of its weights, and of tokens times its rank.
inline constexpr int64_t kAdapterSliceBytes = 256 << 10;
inline constexpr int64_t kAdapterFloats = 32 << 10;
// What adapters add to a step on its device.
inline constexpr int64_t kAdapterStepBytes = 3 * kAdapterSliceBytes + 12 * kAdapterFloats;

struct CpuSetup {
  int threads = 1;
  Bf16Products bf16 = Bf16Products::kWidened;
};

struct StepSize {
  int64_t tokens = 0;
  int64_t jobs = 1;
  int64_t longest = 0;  // Of a generator's sequences, with these tokens.
};

// What MKL and oneDNN take past the allocator.
int64_t LibraryBytes(int threads);

// The working memory of picking a token.
int64_t SamplerBytes(int64_t vocabulary);

// The most that a step's tensors take on the CPU, with logits for `logit_rows` of its tokens.
int64_t CpuTensorBytes(const Blueprint& model, const CpuSetup& cpu, int64_t tokens, int64_t logit_rows,
                       bool spilled);
// The same at worst, with sampling.
int64_t CpuStepBytes(const Blueprint& model, const CpuSetup& cpu, const StepSize& size);

// What a step on a GPU whose attention computes in `attention` allocates there, and on the host.
int64_t GpuTensorBytes(const Blueprint& model, DType attention, int64_t tokens, int64_t logit_rows,
                       int64_t longest);
int64_t GpuHostBytes(const Blueprint& model, int64_t tokens, int64_t logit_rows);
// How many tokens a GPU's scan works on at once.
int64_t ScanTokens(const ScanSpec& scan);

// A sequence's tokens, with the keys and tables of its blocks.
int64_t SequenceBytes(const StateShape& shape, int64_t tokens, bool conversation);
// How many copies of a recurrent state one prompt leaves in a cache of that capacity.
int64_t SnapshotCount(int64_t prompt_tokens, int64_t state_bytes, int64_t cache_bytes);

// What one run of an exported program takes.
struct ProgramRoom {
  ProgramRoom(const Program& program, const SymbolValues& symbols, int threads);
  // For TorchScript, whose shapes are unknown: a guess, which the allocator extends.
  ProgramRoom(int64_t input_bytes, int threads);

  int64_t host_bytes() const { return tensors + library + whole_weights; }
  int64_t gpu_bytes() const { return tensors + tensors / 4 + whole_weights; }  // Its allocator rounds up.
  int64_t bytes_beside_gpu() const { return inputs + outputs + (2 << 20); }

  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t tensors = 0;
  int64_t library = 0;  // What MKL and oneDNN take past the allocator.
  int64_t whole_weights = 0;
};

}  // namespace ballast
