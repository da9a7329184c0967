#pragma once

#include <cstdint>

#include "core/base/bf16_products.h"
#include "core/catalog/model_description.h"
#include "core/cpu/cpu_setup.h"
#include "core/estimate/program_room.h"
#include "core/memory/allowances.h"
#include "core/nn/step_size.h"
#include "core/weights/adapter_slices.h"

namespace ballast {

// What requests take. The scheduler reserves by these, and the estimator adds them up.

// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;
// Longer text extends a reply's reservation.
inline constexpr int64_t kTextBytesPerToken = 16;
// The working memory of picking a token.
int64_t SamplerBytes(int64_t vocabulary);

// The most that a step's tensors take on the CPU, with logits for `logit_rows` of its tokens.
int64_t CpuTensorBytes(const ModelDescription& model, const CpuSetup& cpu, int64_t tokens, int64_t logit_rows,
                       bool spilled);
// The same at worst, with sampling.
int64_t CpuStepBytes(const ModelDescription& model, const CpuSetup& cpu, const StepSize& size);

// What a step on a GPU whose attention computes in `attention` allocates there, and on the host.
int64_t GpuTensorBytes(const ModelDescription& model, DType attention, int64_t tokens, int64_t logit_rows,
                       int64_t longest);
int64_t GpuHostBytes(const ModelDescription& model, int64_t tokens, int64_t logit_rows);
// How many tokens a GPU's scan works on at once.
int64_t ScanTokens(const ScanSpec& scan);

// A sequence's tokens, with the keys and tables of its blocks.
int64_t SequenceBytes(const StateShape& shape, int64_t tokens, bool conversation);
// How many copies of a recurrent state one prompt leaves in a cache of that capacity.
int64_t SnapshotCount(int64_t prompt_tokens, int64_t state_bytes, int64_t cache_bytes);

}  // namespace ballast
