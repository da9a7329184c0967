#pragma once

#include <string_view>
#include <vector>

#include "core/text/added_tokens.h"
#include "core/text/tokenizer_settings.h"

namespace ballast {

// The stages that AutoTokenizer makes of a tokenizer.json and its settings, in that file's own terms.
struct Pipeline {
  // Throws kFailedPrecondition for settings that do not fit the file.
  Pipeline(const TokenizerSource& source, const JsonValue& file, std::string_view model_type,
           const Vocabulary& vocabulary, const TokenizerSettings& settings);

  std::vector<AddedToken> added_tokens;
  std::vector<JsonValue> normalizers;
  std::vector<JsonValue> pre_tokenizers;
  JsonValue model;
  JsonValue post_processor;
  JsonValue decoder;
  bool gives_types = true;  // Otherwise the second text of a pair is of type 0 too.
  bool truncates_start = false;
  bool cleans_spaces = false;
};

}  // namespace ballast
