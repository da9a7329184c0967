#pragma once

#include <vector>

#include "core/formats/safetensors.h"
#include "core/plan/plan.h"

namespace ballast {

// The stored tensor for each of the plan's weights. Throws kFailedPrecondition for one that is missing or
// has the wrong shape or type, and for a stored tensor that the plan would leave out of the answer.
std::vector<const StoredTensor*> BindWeights(const Plan& plan, const Checkpoint& checkpoint);

}  // namespace ballast
