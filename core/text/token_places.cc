#include <algorithm>
#include <limits>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/text/byte_level.h"
#include "core/text/tokenizer.h"

namespace ballast {
namespace {

// The range of each byte's character.
std::pmr::vector<TextRange> OwnOrigins(std::string_view text, std::pmr::memory_resource* heap) {
  if (text.size() > std::numeric_limits<uint32_t>::max()) FailArgument("the text is longer than 4 GiB");
  std::pmr::vector<TextRange> origins(heap);
  origins.reserve(text.size());
  while (origins.size() < text.size()) {
    const size_t begin = origins.size();
    const size_t end = begin + FirstChar(text.substr(begin)).size;
    origins.resize(end, {static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
  }
  return origins;
}

// White space, or the byte-level spelling of a space.
bool SpellsSpace(Utf8Char letter) {
  return IsWhiteSpace(letter.code) || letter.code == FirstChar(ByteLevelSpelling(' ')).code;
}

// Narrows a token's range in `text` by a character for each space at either end of its spelling.
TextRange WithoutSpaces(TextRange range, std::string_view spelled, std::string_view text,
                        const PostProcessor& rules) {
  int64_t leading = 0;
  for (std::string_view rest = spelled; !rest.empty() && SpellsSpace(FirstChar(rest)); ++leading)
    rest.remove_prefix(FirstChar(rest).size);
  if (leading == 1 && range.begin == 0 && rules.keeps_first_space()) leading = 0;
  for (; leading > 0 && range.begin < range.end; --leading)
    range.begin += static_cast<uint32_t>(FirstChar(range.In(text)).size);
  while (!spelled.empty() && SpellsSpace(LastChar(spelled)) && range.begin < range.end) {
    spelled.remove_suffix(LastChar(spelled).size);
    range.end -= static_cast<uint32_t>(LastChar(range.In(text)).size);
  }
  return range;
}

}  // namespace

LocatedTokens Tokenizer::Locate(std::string_view text, std::pmr::memory_resource* heap) const {
  LocatedTokens tokens{TokenIds(heap), std::pmr::vector<TokenPlace>(heap)};
  int32_t words = 0;
  const auto place = [&](TextPiece token) {
    TextRange range{token.origins[0].begin, token.origins[token.text.size() - 1].end};
    if (post_processor_.trims_offsets() && ValidUtf8Prefix(token.text) == token.text.size())
      range = WithoutSpaces(range, token.text, text, post_processor_);
    tokens.places.push_back({range, words});
  };
  TokenEnds ends(heap);
  const auto on_word = [&](TextPiece word) {
    ends.clear();
    model_->Encode(word.text, tokens.ids, &ends);
    for (size_t begin = 0; const size_t end : ends) {
      place(word.Part(begin, end - begin));
      begin = end;
    }
    ++words;
    return true;
  };
  const auto on_token = [&](TokenId id, TextPiece spelled) {
    tokens.ids.push_back(id);
    place(spelled);
    ++words;
    return true;
  };
  const std::pmr::vector<TextRange> origins = OwnOrigins(text, heap);
  Split({.text = text, .leads = true, .origins = origins.data()}, heap, on_word, on_token);
  return tokens;
}

bool Tokenizer::ContinuesWord(TokenId id, TextRange range, std::string_view text) const {
  if (id == unknown_) return false;
  if (marks_subwords_) return CountChars(Spelling(id)) != CountChars(range.In(text));
  return range.begin > 0 && text.substr(range.begin - 1, 2).find(' ') == std::string_view::npos;
}

}  // namespace ballast
