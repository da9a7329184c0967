#pragma once

#include <map>
#include <string>
#include <utility>

#include "core/tasks/requests.h"
#include "server/http/json_body.h"

namespace ballast {

inline constexpr std::string_view kNothingIsStored =
    "the daemon stores no responses; send the whole history in 'input', and the prefix cache spares its work";

// What a response needs of its request.
struct ResponseEcho {
  int64_t bytes() const;

  std::string members;  // The request's settings, as JSON members with a comma before each.
  // The namespace and own name of each tool that is in one, by the name that the model knows.
  std::map<std::string, std::pair<std::string, std::string>> namespaced;
};

// A request of OpenAI's Responses. Throws kInvalidArgument.
GenerateRequest ReadResponsesRequest(const Field& body, ResponseEcho& echo);

}  // namespace ballast
