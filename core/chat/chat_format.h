#pragma once

#include <map>
#include <memory_resource>
#include <optional>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/chat/chat.h"
#include "core/chat/dialect.h"
#include "core/chat/ollama_template.h"
#include "core/formats/json_value.h"
#include "core/text/tokenizer_source.h"

namespace ballast {

inline constexpr int64_t kLongestTemplate = 128 * kKiB;

// How a model writes a chat: its template, and the special tokens that the template may name.
struct ChatFormat {
  // Reads it from a model or an adapter, whose configuration is `config`. What is wrong with the source goes
  // to `problem`, and so fails only chats.
  static ChatFormat Open(ModelSource& model, const JsonValue& config, const TokenizerConvention& convention,
                         MemoryManager& memory);

  // The prompt, as transformers' apply_chat_template or Ollama gives it. Throws kInvalidArgument for a chat
  // that the template refuses, and kFailedPrecondition if there is none or it is not supported.
  std::pmr::string Render(const Chat& chat, std::pmr::memory_resource* heap) const;
  // Whether the reply goes on from text that the prompt has.
  bool ContinuesReply(const Chat& chat) const;

  // Whether the template for this chat names that variable.
  bool Uses(const Chat& chat, std::string_view variable) const;

  // Call it once the templates are settled.
  void ChooseDialects() {
    dialect = Dialect::Of(source);
    tool_dialect = tool_source.empty() ? dialect : Dialect::Of(tool_source);
  }
  const Dialect& DialectFor(const Chat& chat) const { return chat.tools.empty() ? dialect : tool_dialect; }

  bool empty() const { return source.empty() && tool_source.empty() && problem.empty(); }
  int64_t bytes() const;

  std::string source;
  std::string tool_source;  // For chats with tools, if that is another.
  Dialect dialect = Dialect::Of("");
  Dialect tool_dialect = dialect;
  std::map<std::string, std::string> special_tokens;
  std::string problem;  // Why it could not be read.

  // Set if `source` is in Go's language. Such a template leaves the opening token to the tokenizer.
  std::optional<OllamaTemplate> ollama;
  std::optional<ChatMessage> system;  // It opens each chat that does not start with a system message.
  std::vector<ChatMessage> examples;  // They come before each chat's own messages.
};

}  // namespace ballast
