#pragma once

#include <cstdint>

#include "server/http/json_body.h"

namespace ballast {

enum class RequestKind : uint8_t {
  kChatCompletion,
  kTextCompletion,
  kTritonGeneration,
  kEmbedding,
  kRerank,
  kClassification,
};

// Throws kInvalidArgument for a parameter of another server's that would change the answer and is not
// implemented, unless it has a value at which it changes nothing.
void RefuseUnimplemented(const Field& parameters, RequestKind kind);

}  // namespace ballast
