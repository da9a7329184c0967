#pragma once

#include <span>
#include <string_view>

#include "core/chat/chat.h"
#include "core/chat/dialect.h"
#include "core/chat/jinja/value.h"

namespace ballast {

// Throws kInvalidArgument unless it is UTF-8. The text outlives the value.
jinja::Value MessageText(const std::string& text);

// The arguments of an earlier call, as an object. A model may have written anything, and its client sends
// that back, so what is not an object becomes the member "arguments" of one.
jinja::Value CallArguments(const std::string& arguments, jinja::Sandbox& box);

// The list `messages` for the Jinja template in `source`. Clients send earlier calls back in many shapes, and
// each template takes only one, so ids, the names of results, the name of the reasoning and the number of
// calls in a message are made to fit. None of that depends on later messages, so a chat's prefix stays the
// same.
jinja::Value TemplateMessages(std::span<const ChatMessage* const> messages, std::string_view source,
                              const Dialect& dialect, jinja::Sandbox& box);

}  // namespace ballast
