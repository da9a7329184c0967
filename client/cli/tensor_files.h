#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "core/formats/tensor_data.h"

namespace ballast {

// Tensors as NumPy's .npy files and as JSON's nested lists. Failures throw kInvalidArgument, naming the
// `source`.

TensorData ReadNpy(std::string_view content, std::string_view source);
// bf16, which NumPy lacks, is written as f32.
std::string WriteNpy(const TensorData& tensor);

// With no `type`, it is bool, int64 or f32, as the numbers are written.
TensorData FromJson(const nlohmann::json& value, ElementType type, std::string_view source);
// What JSON has no number for becomes "NaN", "Infinity" or "-Infinity", and is read back so.
nlohmann::json ToJsonValue(const TensorData& tensor);

}  // namespace ballast
