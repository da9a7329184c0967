#pragma once

#include <algorithm>
#include <cstdint>

#include "core/catalog/model_description.h"
#include "core/cpu/cpu_setup.h"
#include "core/estimate/footprint.h"

namespace ballast {

// A parameter, its gradient and AdamW's two moments.
inline constexpr int64_t kBytesPerTunedParameter = 16;
// What the code of training's operators adds to the runtime.
inline constexpr int64_t kTuningCodeBytes = 24 << 20;
// Training takes this many queries of attention, and words of the vocabulary, at a time.
inline constexpr int64_t kTunedQueries = 64;
inline constexpr int64_t kTunedWords = 1536;
// On the CPU, it takes this many frozen weights at a time if they must be expanded.
inline constexpr int64_t kTunedWeights = 1 << 20;

// Whether it generates, and each of its operations has a backward pass.
bool CanTune(const Network& network);

struct TuningShape {
  int64_t rank = 0;
  int64_t parameters = 0;
  bool bf16 = true;
};

// The most tokens in a micro-batch, of up to `samples` that each have up to `longest`. How samples are
// grouped decides the order in which gradients are summed, so it never depends on the memory that there is.
inline int64_t PackTokens(int64_t samples, int64_t longest) {
  constexpr int64_t kUsualPack = 256;
  return std::min(samples * longest, std::max(longest, kUsualPack));
}

// What one micro-batch of `tokens` takes, whose samples have up to `longest`.
struct TuningRoom {
  TuningRoom(const ModelDescription& model, const TuningShape& shape, const CpuSetup& cpu, bool gpu,
             int64_t tokens, int64_t longest);

  int64_t host_bytes() const { return kept + beside + (on_gpu ? 0 : tensors); }

  bool on_gpu;
  int64_t kept;     // On the host, between its steps: each layer's input, and a gradient.
  int64_t tensors;  // In one step, on the model's device.
  int64_t beside;   // Then too, on the host.
};

}  // namespace ballast
