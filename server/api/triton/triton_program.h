#pragma once

#include <inference/inference.pb.h>

#include "core/tasks/requests.h"

namespace ballast {

// Moves the tensors out of a request to a program. Throws kInvalidArgument.
InferRequest TakeProgramRequest(inference::ModelInferRequest& in);

}  // namespace ballast
