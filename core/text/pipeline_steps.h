#pragma once

#include <string_view>
#include <vector>

#include "core/formats/json_value.h"

namespace ballast {

// The steps of one stage of tokenizer.json in order, with each Sequence, whose list is at `list_key`, opened.
std::vector<JsonValue> PipelineSteps(const JsonValue& stage, std::string_view list_key);

// What a Metaspace step says, as pre-tokenizer or decoder.
struct Metaspace {
  enum class Prepend : uint8_t { kAlways, kFirst, kNever };

  explicit Metaspace(const JsonValue& step);

  std::string mark;
  Prepend prepend = Prepend::kAlways;
};

}  // namespace ballast
