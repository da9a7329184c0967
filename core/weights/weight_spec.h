#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/tensor_data.h"

namespace ballast {

// A weight's place in its network's list of them.
using WeightId = int32_t;
inline constexpr WeightId kNoWeight = -1;

enum class WeightUse : uint8_t {
  kVector,     // A norm or a bias: copied, as f32.
  kAboveOne,   // The same, with each x as 1 + x.
  kByChannel,  // Like kVector, but turned so that its first dimension, the channels, comes last.
  kDecay,      // The same again, with each x as -exp(x).
  kTable,      // An embedding: its rows are read one at a time.
  kMatrix,     // Multiplied: paged in slices, or copied if it is small.
  kExperts,    // A stack of matrices, one for each expert. Each is read when a token is routed to it.
};

struct WeightSpec {
  bool widened() const { return use < WeightUse::kTable; }
  bool multiplied() const { return use > WeightUse::kTable; }

  std::string name;  // As transformers writes it.
  Shape shape;
  WeightUse use = WeightUse::kVector;
  std::string tied_to;  // The weight to use if the checkpoint does not store this one.
  bool quantizable = true;
  // A stack of experts, "m.name", may also be stored apart. Expert 7 is then "m.7.PART.weight" for each of
  // these.
  std::vector<std::string_view> parts;
};

// Some checkpoints have `theirs` in a tensor's name where the network has `ours`.
struct Renaming {
  bool operator==(const Renaming&) const = default;

  std::string ours;
  std::string theirs;
};

struct LinearSpec {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool input_major = false;  // Stored [inputs, outputs], as GPT-2 does, not [outputs, inputs].
};

}  // namespace ballast
