#include "core/nn/specs.h"

#include <cmath>

namespace ballast {

void RotarySpec::WriteAngles(int64_t position, float* cosines, float* sines) const {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    // Rounded to f32 before the sine, as the models were trained.
    const float angle = static_cast<float>(position) * frequencies[i];
    cosines[i] = std::cos(angle) * magnitude;
    sines[i] = std::sin(angle) * magnitude;
  }
}

}  // namespace ballast
