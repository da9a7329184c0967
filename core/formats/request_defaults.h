#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/sampling.h"

namespace ballast {

// Those of a model's options that stand in for what a request leaves out.
struct RequestDefaults {
  // False if the key is not one of them. Throws kInvalidArgument for a bad value.
  bool Set(std::string_view key, const std::vector<std::string>& values);

  bool empty() const { return first_key.empty(); }
  int64_t bytes() const;

  std::string first_key;              // For a message that refuses them all.
  std::optional<std::string> system;  // Empty for none, whatever the model brings.
  SamplingChoices sampling;
  std::optional<uint64_t> seed;
  std::optional<int64_t> max_tokens;
  std::optional<std::vector<std::string>> stops;
};

}  // namespace ballast
