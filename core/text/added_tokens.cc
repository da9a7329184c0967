#include "core/text/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "core/base/utf8.h"
#include "core/text/pattern.h"

namespace ballast {
namespace {

bool IsWordChar(int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) || kind == UTF8PROC_CATEGORY_PC;
}

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordChar(LastChar(before).code)) ||
         (!after.empty() && IsWordChar(FirstChar(after).code));
}

}  // namespace

void AddedTokenMatcher::Add(AddedToken token) {
  if (token.content.empty()) return;
  std::vector<AddedToken>& list = by_first_byte_[static_cast<uint8_t>(token.content[0])];
  const auto place = std::ranges::upper_bound(list, token.content.size(), std::greater(),
                                              [](const AddedToken& other) { return other.content.size(); });
  list.insert(place, std::move(token));
}

bool AddedTokenMatcher::Split(TextPiece piece, const PieceSink& on_text, const TokenSink& on_token) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  const auto flush = [&](size_t end) { return end <= done || on_text(piece.Part(done, end - done)); };
  for (size_t at = 0; at < text.size();) {
    const std::vector<AddedToken>& candidates = by_first_byte_[static_cast<uint8_t>(text[at])];
    const auto token = std::ranges::find_if(candidates, [&](const AddedToken& candidate) {
      return text.substr(at).starts_with(candidate.content);
    });
    if (token == candidates.end()) {
      ++at;
      continue;
    }
    const std::string_view before = text.substr(0, at);
    at += token->content.size();
    if (token->stays_text || (token->single_word && TouchesWord(before, text.substr(at)))) continue;
    const size_t stripped =
        token->strips_left ? TrailingSpace(before.substr(std::min(done, before.size()))) : 0;
    const size_t begin = before.size() - stripped;
    const size_t end = at + (token->strips_right ? LeadingSpace(text.substr(at)) : 0);
    if (!flush(begin) || !on_token(token->id, piece.Part(begin, end - begin))) return false;
    done = end;
  }
  return flush(text.size());
}

}  // namespace ballast
