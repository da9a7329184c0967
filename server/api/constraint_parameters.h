#pragma once

#include <optional>

#include "core/chat/constraint.h"
#include "core/formats/json_field.h"

namespace ballast {

// The parameters that give an answer its form. These throw kInvalidArgument, naming the parameter. What a
// schema or a regular expression says is checked later, by the engine.

// A format whose `type` is text, json_object or json_schema. Its schema is at `schema` or
// `json_schema.schema`. Nothing if it is missing or is text.
std::optional<Constraint> ReadOutputFormat(const Field& format);

// Sets `out` from a completion's parameters, under the names of OpenAI, vLLM and llama.cpp. It refuses a
// second constraint.
void ReadConstraint(const Field& parameters, std::optional<Constraint>& out);

}  // namespace ballast
