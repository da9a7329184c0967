#include "core/formats/reordering.h"

#include <algorithm>
#include <array>

namespace ballast {

// A group is transposed through a buffer on the stack, a strip of each run at a time.
void Reordering::Restore(float* values) const {
  if (empty()) return;
  std::array<float, kMostRuns> strips;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int64_t at_once = kMostRuns / (major * minor);
  for (float* group = values + first; group < values + end(); group += group_size()) {
    if (run == 1) {
      std::copy_n(group, group_size(), strips.data());
      for (int64_t j = 0; j < minor; ++j) {
        for (int64_t i = 0; i < major; ++i) group[i * minor + j] = strips[j * major + i];
      }
      continue;
    }
    for (int64_t done = 0; done < run; done += at_once) {
      const int64_t strip = std::min(at_once, run - done);
      for (int64_t i = 0; i < major * minor; ++i)
        std::copy_n(group + i * run + done, strip, &strips[i * strip]);
      for (int64_t j = 0; j < minor; ++j) {
        for (int64_t i = 0; i < major; ++i)
          std::copy_n(&strips[(j * major + i) * strip], strip, group + (i * minor + j) * run + done);
      }
    }
  }
}

}  // namespace ballast
