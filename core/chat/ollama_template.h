#pragma once

#include <memory_resource>
#include <span>
#include <string>
#include <string_view>

#include "core/chat/chat.h"
#include "core/chat/jinja/value.h"

namespace ballast {

// How Ollama runs one of its templates, which are in Go's language.
struct OllamaTemplate {
  // What the source shows. Takes gotemplate::kSyntaxBytes for each of its bytes. Throws kFailedPrecondition
  // with the line, naming what is not supported.
  static OllamaTemplate Inspect(std::string_view source);

  // Appends the prompt that Ollama writes for `messages`, which stand for those of `chat`. Throws
  // kInvalidArgument for a chat that it has no place for, and what gotemplate::Render() throws.
  void Render(std::string_view source, const Chat& chat, std::span<const ChatMessage* const> messages,
              jinja::Sandbox& box, std::pmr::string& out) const;

  bool takes_messages = false;  // Otherwise it is run once for each exchange, on .Prompt and .Response.
  bool takes_tools = false;
  bool calls_are_read = false;       // It writes tool calls in a form that ReplyParser knows.
  bool reasons = false;              // Reasoning is then on, unless a chat turns it off.
  bool reasoning_is_read = true;     // It writes none in tags that ReplyParser does not know.
  bool drops_old_reasoning = false;  // From the content of replies before the user's last message.
};

}  // namespace ballast
