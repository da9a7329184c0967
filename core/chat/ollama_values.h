#pragma once

#include <span>
#include <string>

#include "core/chat/chat.h"
#include "core/chat/gotemplate/value.h"

// A chat's parts, in the types that Ollama gives to a template. Each throws kInvalidArgument for JSON that
// does not fit those types.
namespace ballast {

// A template's .Tools. Like Ollama's, they keep only some of a schema's keywords.
gotemplate::Value OllamaTools(std::span<const std::string> tools, gotemplate::Storage& storage);

struct OllamaTurn {
  std::string_view role;
  std::string_view content;
  std::string_view tool_name;
  const ChatMessage* message;  // For the rest.
};

// A template's .Messages.
gotemplate::Value OllamaMessages(std::span<const OllamaTurn> turns, gotemplate::Storage& storage);

}  // namespace ballast
