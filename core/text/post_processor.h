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
  // Where Apply() puts a single text, and the second of a pair whose first has `first_size` tokens.
  int64_t StartOfSingle() const;
  int64_t StartOfSecond(int64_t first_size) const;

  // Whether a token's place in the text leaves out the spaces at its ends.
  bool trims_offsets() const { return trims_offsets_; }
  // If so, whether the first token still keeps one, which is taken to have been added before the text.
  bool keeps_first_space() const { return keeps_first_space_; }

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
  bool trims_offsets_ = false;
  bool keeps_first_space_ = false;
};

}  // namespace ballast
