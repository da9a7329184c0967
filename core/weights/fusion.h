#pragma once

#include <string>
#include <vector>

namespace ballast {

// Some checkpoints store several matrices of one shape as one tensor, one below the other. Its name has
// `whole` where theirs have the `parts`.
struct Fusion {
  std::string whole;
  std::vector<std::string> parts;
};

}  // namespace ballast
