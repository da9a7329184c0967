#pragma once

#include <inference/inference.pb.h>

#include <string_view>

#include "core/formats/settings_file.h"
#include "core/tasks/requests.h"

namespace ballast {

// Everything here throws kInvalidArgument, naming the parameter.

// Applies the JSON object of a `sampling_parameters` tensor, if it is not empty, and then the request's own
// parameters.
void ApplyGenerationParameters(const inference::ModelInferRequest& in, std::string_view sampling_parameters,
                               GenerateRequest& out);

void ApplyEncodingParameters(const inference::ModelInferRequest& in, EmbedRequest& out);

// From `timeout`, which is in microseconds. 0 is none, as in Triton.
std::optional<Clock::duration> ReadTimeout(const inference::ModelInferRequest& in);

// From sequence_id, sequence_start and sequence_end. An id of 0 or "" is none, as in Triton.
std::optional<ConversationTurn> ReadTurn(const inference::ModelInferRequest& in);

// The model options of a load call, with `path` among them: its parameters, and the members of its `config`.
Settings ReadLoadOptions(const inference::RepositoryModelLoadRequest& in);

}  // namespace ballast
