#pragma once

#include <array>
#include <string_view>

#include "core/formats/json_value.h"
#include "core/text/tokenizer_source.h"

namespace ballast {

// The special tokens that every tokenizer may name, in the order in which transformers adds them.
inline constexpr std::array<std::string_view, 7> kSpecialTokenNames = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

// One of transformers' tokenizer classes. All but kGeneric take only the vocabulary and the merges from
// tokenizer.json, and build the other stages themselves.
struct TokenizerClass {
  enum class Kind : uint8_t {
    kGeneric,
    kBert,
    kMpnet,
    kRoberta,
    kXlmRoberta,
    kGpt2,
    kGptNeoX,
    kQwen2,
    kQwen35,
    kLlama,
    kGemma
  };

  // The one that AutoTokenizer picks, given tokenizer_config.json. Throws kFailedPrecondition if that one is
  // not supported.
  static const TokenizerClass& Choose(const TokenizerSource& source, const JsonValue& config);

  Kind kind;
  std::string_view name;
  std::string_view model;  // The type of its `model` stage.
  bool byte_level;
  std::array<std::string_view, kSpecialTokenNames.size()> default_tokens;
};

}  // namespace ballast
