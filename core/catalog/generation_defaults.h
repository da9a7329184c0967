#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/formats/sampling.h"
#include "core/text/vocabulary.h"

namespace ballast {

// What a request gets where it says nothing.
struct GenerationDefaults {
  // `file` is generation_config.json. If there is none, the settings are those in config.json, as in
  // transformers. Throws kFailedPrecondition for one that would change the answer and is not implemented.
  static GenerationDefaults Read(const JsonValue& config, const JsonValue& file);
  // The same for a GGUF file's metadata, apart from the end tokens, which are its vocabulary's.
  static GenerationDefaults ReadGguf(const JsonValue& metadata);

  Sampling sampling;
  std::optional<double> temperature;  // The one that the files name, even if they ask for no sampling.
  std::optional<int64_t> max_tokens;
  bool limit_is_option = false;       // `max_tokens` is the operator's, and not from the model's own files.
  std::optional<int64_t> max_length;  // With the prompt. It is unset if `max_tokens` is set.
  std::vector<TokenId> end_tokens;
  std::vector<std::string> stops;
  std::optional<uint64_t> seed;
};

}  // namespace ballast
