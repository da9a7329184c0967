#pragma once

#include "core/chat/chat.h"
#include "core/formats/json_field.h"

namespace ballast {

// Reads a chat completion's `reasoning_effort`, and the switches for reasoning that hosted services have
// added to that API. Throws kInvalidArgument if they disagree, or ask for more than a switch or an effort.
void ReadReasoning(const Field& body, Chat& chat);

}  // namespace ballast
