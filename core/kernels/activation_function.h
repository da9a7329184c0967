#pragma once

#include <cstdint>

namespace ballast {

enum class ActivationFunction : uint8_t {
  kSilu,
  kGelu,
  kGeluTanh,
  kQuickGelu,
  kRelu,
  kTanh,
  kSigmoid,
  kIdentity
};

}  // namespace ballast
