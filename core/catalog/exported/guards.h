#pragma once

#include <span>
#include <string_view>

#include "core/formats/tensor_data.h"

namespace ballast {

// Export notes in Python what its trace assumed of the inputs' sizes, as in `L['x'].size()[0] % 2 == 0`. True
// if these inputs break that. A guard that is more than arithmetic on sizes is taken to hold.
bool BreaksGuard(std::string_view guard, std::span<const TensorData> inputs);

}  // namespace ballast
