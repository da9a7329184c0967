#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/tokenizer_class.h"
#include "core/text/tokenizer_file.h"
#include "core/text/tokenizer_source.h"

namespace ballast {

// A special token, as the settings give it.
struct NamedToken {
  std::string name;  // Such as bos_token. Empty for one of the extra special tokens.
  std::string content;
  JsonValue flags;  // Empty if it is given as plain text.
};

// What the files beside a tokenizer.json say, merged as transformers merges them.
struct TokenizerSettings {
  TokenizerSettings(const TokenizerSource& source, TokenTable table, MemoryManager& memory);

  // The text of the special token of that name, if there is one.
  std::optional<std::string> TokenNamed(std::string_view name) const;

  JsonValue config;  // Empty without a tokenizer_config.json.
  const TokenizerClass& tokenizer_class;
  std::vector<NamedToken> special_tokens;
  JsonValue added_tokens;  // Of added_tokens.json, where that counts.
};

}  // namespace ballast
