#pragma once

#include <initializer_list>

#include "core/tasks/requests.h"
#include "server/api/refused_parameters.h"
#include "server/http/json_body.h"

namespace ballast {

// The parameters that HTTP and Triton requests share, under the names that the common servers give them. One
// that no server is known to have is ignored. Everything here throws kInvalidArgument, naming the parameter.

// Sets what `parameters` names, and leaves the rest.
void ReadGenerationParameters(const Field& parameters, RequestKind kind, GenerateRequest& out);
void ReadEncodingParameters(const Field& parameters, RequestKind kind, EmbedRequest& out);

// The first of a parameter's names that is present, or else the first.
Field Synonym(const Field& parameters, std::initializer_list<std::string_view> names);
std::vector<int32_t> ReadTokenIds(const Field& list);

}  // namespace ballast
