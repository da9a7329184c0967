#pragma once

#include <cstdint>
#include <string_view>

namespace ballast {

enum class ModelKind : uint8_t { kGenerator, kEncoder, kProgram };

// For messages: "model 'x' is ...".
constexpr std::string_view Describe(ModelKind kind) {
  if (kind == ModelKind::kProgram) return "a program: it takes tensors";
  return kind == ModelKind::kGenerator ? "a generator: it continues text" : "an encoder: it embeds";
}

}  // namespace ballast
