#pragma once

#include <cstdint>
#include <vector>

#include "core/formats/json_value.h"
#include "core/text/word_model.h"

namespace ballast {

struct EncodedText {
  explicit EncodedText(std::pmr::memory_resource* heap) : ids(heap), types(heap) {}

  TokenIds ids;
  TokenIds types;
};

// The `post_processor` stage of tokenizer.json: the special tokens around one text or a pair.
class PostProcessor {
 public:
  PostProcessor() = default;
  explicit PostProcessor(const JsonValue& stage);

  int64_t SpecialCount(bool pair) const;

  // `second` is null for a single text.
  EncodedText Apply(const TokenIds& first, const TokenIds* second) const;

 private:
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  struct Slot {
    TokenId id;  // A special token, or one of the two above.
    int32_t type;
  };

  static std::vector<Slot> ReadTemplate(const JsonValue& slots, const JsonValue& specials);

  std::vector<Slot> single_ = {{kFirstText, 0}};
  std::vector<Slot> pair_ = {{kFirstText, 0}, {kSecondText, 1}};
};

}  // namespace ballast
