#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/text/vocabulary.h"

namespace ballast {

struct Sampling {
  double temperature = 0;  // 0 is greedy.
  int64_t top_k = 0;       // 0 is off.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double frequency_penalty = 0;  // These two are of the new tokens only.
  double presence_penalty = 0;
  // If it is above 0, all three penalties are of the last so many tokens instead, the prompt's included.
  int64_t penalty_window = 0;
  bool temperature_last = false;  // After top_p and min_p, as in llama.cpp.

  // Throws kInvalidArgument, naming the parameter that is out of range.
  void Check() const;
};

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
  std::optional<int64_t> max_length;  // With the prompt. It is unset if `max_tokens` is set.
  std::vector<TokenId> end_tokens;
  std::vector<std::string> stops;
  std::optional<uint64_t> seed;
};

}  // namespace ballast
