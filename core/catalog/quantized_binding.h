#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/formats/quantization_config.h"
#include "core/formats/safetensors.h"

namespace ballast {

// A weight that a network multiplies by.
struct WantedMatrix {
  std::optional<int64_t> experts;  // For a stack.
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool input_major = false;   // When it is not quantized.
  DType dtype = DType::kF32;  // Of the model's other weights.
  // False if one like it has been checked, so that a tensor which is not needed need not be read.
  bool checks_unused = true;
};

// If the checkpoint has the weight `name` quantized, puts one tensor of that name in the place of those that
// it is stored in. Its shape is in the order of its encoding, and it has a piece for each matrix. Throws
// kFailedPrecondition if they fit neither `wanted` nor `config`.
void JoinPlanes(const QuantizationConfig& config, const std::string& name, const WantedMatrix& wanted,
                Checkpoint& checkpoint);

// The tensor in which some method would store the codes of the weight `name`, if it is there.
std::optional<std::string> FindCodes(const Checkpoint& checkpoint, const std::string& name);

// Whether a quantized checkpoint may have this tensor though the network has no use for it.
bool IsLeftByQuantizer(const QuantizationConfig& config, const std::string& name, const StoredTensor& tensor);

}  // namespace ballast
