#pragma once

#include <inference/inference.pb.h>

#include <string_view>

#include "server/http/json_body.h"

namespace ballast {

// Each turns the body of an HTTP request into the message that gRPC would have carried, apart from the
// model's name. They throw kInvalidArgument.

// `tensors` is what follows the JSON: the bytes of the inputs that have a binary_data_size, in their order.
inference::ModelInferRequest ReadInferBody(const Field& body, std::string_view tensors);
// A text and its parameters, as Triton's generate extension takes them.
inference::ModelInferRequest ReadGenerateBody(const Field& body);
inference::RepositoryModelLoadRequest ReadLoadBody(const Field& body);

}  // namespace ballast
