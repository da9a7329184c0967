#pragma once

#include <array>
#include <string_view>

#include "core/formats/json_value.h"

namespace ballast {

// What the tokenizer.json behind a byte-level GGUF vocabulary does before it merges. A GGUF file only names
// that, in tokenizer.ggml.pre.
struct GgufPreTokenizer {
  // Throws kFailedPrecondition for a name that is missing or not known.
  static GgufPreTokenizer Find(const JsonValue& name, std::string_view architecture);

  std::array<std::string_view, 8> names;
  // The steps, in this order.
  bool composes = false;  // NFC.
  std::array<std::string_view, 5> splits;
  bool splits_digits = false;
  bool splits_as_gpt2 = false;
  bool ignores_merges = false;  // A word that is in the vocabulary is one token.
  bool adds_bos = false;        // In older files, which do not say.
};

}  // namespace ballast
