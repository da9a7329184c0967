#pragma once

#include <cstdint>

#include "core/kernels/kv_layout.h"
#include "core/nn/specs.h"

namespace ballast {

// How a GPU cuts up the operations that have a recurrent state, and the working memory that each takes in a
// step of `tokens`. They compute in f32, whatever the activations' type is.

// How many tokens the scan works on at once. It steps through them with one kernel each.
int64_t ScanTokens(const ScanSpec& scan);

// The delta rule advances its state by a chunk of tokens at a time. Chunks end at multiples of their size in
// the sequence, as snapshots do, so taking a snapshot changes no bits.
inline constexpr int64_t kDeltaChunk = kBlockTokens;
// It prepares the chunks of this many tokens together. A longer step is a multiple of this, so the step's
// size changes no bits either.
inline constexpr int64_t kDeltaSpan = 256;

int64_t GpuWorkingBytes(const ConvolutionSpec& spec, int64_t tokens);
int64_t GpuWorkingBytes(const SelectiveScanSpec& spec, int64_t tokens);
int64_t GpuWorkingBytes(const DeltaRuleSpec& spec, int64_t tokens);

}  // namespace ballast
