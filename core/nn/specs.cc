#include "core/nn/specs.h"

#include <algorithm>
#include <cmath>

#include "core/nn/batch.h"

namespace ballast {

void RotarySpec::WriteAngles(int64_t position, int64_t length, float* cosines, float* sines) const {
  const bool is_long = !long_frequencies.empty() && length > trained_context;
  const std::vector<float>& used = is_long ? long_frequencies : frequencies;
  const int64_t contexts = position / trained_context;
  const float radius = magnitude * (1 + growth * std::log1p(static_cast<float>(contexts)));
  for (size_t i = 0; i < used.size(); ++i) {
    // Rounded to f32 before the sine, as the models were trained.
    const float angle = static_cast<float>(position) * used[i];
    cosines[i] = std::cos(angle) * radius;
    sines[i] = std::sin(angle) * radius;
  }
}

void RotarySpec::WriteAngles(const Batch& batch, const Rows& cosines, const Rows& sines) const {
  for (const Segment& segment : batch.segments) {
    const int64_t length = std::max(segment.count, segment.known_tokens);
    for (int64_t row = segment.first_row; row < segment.first_row + segment.count; ++row)
      WriteAngles(batch.positions[row], length, cosines[row], sines[row]);
  }
}

}  // namespace ballast
