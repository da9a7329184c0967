#pragma once

#include <cstdint>

namespace ballast {

// A converter may store a matrix's lines, or its columns, in another order than transformers has them in.
// From `first` on, the network's order is [groups][major][minor][run], and the stored one
// [groups][minor][major][run]. Whatever is before or after those keeps its place. The default changes
// nothing.
struct Reordering {
  static constexpr int64_t kMostRuns = 16384;  // In a group.

  bool operator==(const Reordering&) const = default;

  bool empty() const { return groups == 0 || major == 1 || minor == 1; }
  int64_t group_size() const { return major * minor * run; }
  int64_t end() const { return first + groups * group_size(); }

  // Where the network's `index` is stored.
  int64_t Stored(int64_t index) const {
    if (index < first || index >= end()) return index;
    const int64_t within = (index - first) % group_size();
    const int64_t runs = within / run;
    return index - within + (runs % minor * major + runs / minor) * run + within % run;
  }
  // Its Stored() gives the network's index of a stored one.
  Reordering Inverse() const { return {first, groups, minor, major, run}; }
  // Moves values from the stored order to the network's, in place.
  void Restore(float* values) const;

  int64_t first = 0;
  int64_t groups = 0;
  int64_t major = 1;
  int64_t minor = 1;
  int64_t run = 1;
};

}  // namespace ballast
