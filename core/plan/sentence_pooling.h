#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// How a sentence-transformers folder turns text into tokens, and token states into one embedding.
struct SentencePooling {
  enum class Mode : uint8_t { kFirst, kMax, kMean, kMeanSqrtLength, kWeightedMean, kLast };

  // A folder with no modules.json gets the plain mean, as in sentence-transformers. `exists` is asked about
  // each file before it is read.
  static SentencePooling Read(const Path& folder, int64_t context, MemoryManager& memory,
                              const std::function<bool(const Path&)>& exists);

  // Writes modes.size() * width floats. `states` has `width` floats for each entry of `attended`, of which
  // at least one is not 0.
  void Apply(const float* states, int64_t width, std::span<const uint8_t> attended, float* out) const;

  std::vector<Mode> modes = {Mode::kMean};  // Their results are joined.
  bool normalize = false;
  bool lowercase = false;
  int64_t longest_text = 0;  // In tokens; longer text is cut.
};

}  // namespace ballast
