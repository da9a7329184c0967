#pragma once

#include <cstdint>
#include <vector>

namespace ballast {

class JsonValue;

// One way in which a checkpoint's matrices are quantized.
struct QuantizationScheme {
  bool operator==(const QuantizationScheme&) const = default;

  int bits = 8;
  bool floating = false;
  // How many outputs and inputs share a scale. 0 is all of them.
  int64_t group_outputs = 1;
  int64_t group_inputs = 0;
  bool needs_zeros = false;
  bool reorders = false;  // A group's inputs need not be consecutive.
};

// What config.json's quantization_config says. It also lists the modules that each scheme is for and those
// that have none, by patterns. Those are not read, since the types and shapes of a module's tensors say the
// same.
struct QuantizationConfig {
  enum class Method : uint8_t { kNone, kGptq, kAwq, kCompressedTensors, kFp8, kMxfp4 };

  // From the whole of config.json. Throws kFailedPrecondition for what cannot be read in place.
  static QuantizationConfig Read(const JsonValue& config);

  Method method = Method::kNone;
  std::vector<QuantizationScheme> schemes;
  bool zeros_less_one = false;  // GPTQ's first format.
};

}  // namespace ballast
