#pragma once

#include <memory_resource>
#include <string>

#include "core/chat/chat.h"

namespace ballast {

// A template always closes its last message. To leave that open, as transformers does, it is rendered with a
// mark after its content, and the prompt is cut at the mark. Both throw kInvalidArgument.

ChatMessage WithEndMarked(const ChatMessage& last);
void CutAtMarkedEnd(const ChatMessage& last, std::pmr::string& prompt);

}  // namespace ballast
