#pragma once

#include <vector>

#include "core/formats/safetensors.h"
#include "core/nn/network.h"

namespace ballast {

// The stored tensor for each of the network's weights. Throws kFailedPrecondition for one that is missing or
// has the wrong shape or type, and for a stored tensor that the network would leave out of the answer.
// Experts that the checkpoint has apart become one tensor there for each stack, and so do the tensors that
// store a quantized matrix.
std::vector<const StoredTensor*> BindWeights(const Network& network, Checkpoint& checkpoint);

}  // namespace ballast
