#pragma once

#include <string>
#include <vector>

#include "core/chat/chat.h"
#include "core/formats/json_field.h"

namespace ballast {

// A chat's parts as OpenAI's API writes them, in a request or in a line of training data. Both throw
// kInvalidArgument, naming the field.

std::vector<ChatMessage> ReadMessages(const Field& messages);
// For Chat::tools.
std::string ReadTool(const Field& tool);

}  // namespace ballast
