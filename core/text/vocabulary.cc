#include "core/text/vocabulary.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

namespace ballast {

size_t Vocabulary::SlotsFor(size_t tokens) { return std::bit_ceil(tokens * 3 / 2 + 2); }

int64_t Vocabulary::BytesFor(int64_t tokens, int64_t text_bytes, TokenId largest_id) {
  const size_t indexes = SlotsFor(tokens) + largest_id + 1;
  return text_bytes + static_cast<int64_t>(tokens * sizeof(Entry) + indexes * sizeof(int32_t));
}

void Vocabulary::Reserve(int64_t tokens, int64_t text_bytes) {
  entries_.reserve(tokens);
  text_.reserve(text_bytes);
}

void Vocabulary::Add(std::string_view token, TokenId id) {
  entries_.push_back({static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(token.size()), id});
  text_ += token;
  longest_ = std::max(longest_, std::ssize(token));
}

void Vocabulary::Seal() {
  TokenId largest = 0;
  for (const Entry& entry : entries_) largest = std::max(largest, entry.id);
  by_id_.assign(largest + 1, -1);
  slots_.assign(SlotsFor(entries_.size()), -1);
  for (int32_t i = 0; i < std::ssize(entries_); ++i) {
    slots_[SlotOf(TextOf(entries_[i]))] = i;
    by_id_[entries_[i].id] = i;
  }
}

size_t Vocabulary::SlotOf(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = XXH3_64bits(token.data(), token.size()) & mask;
  while (slots_[slot] >= 0 && TextOf(entries_[slots_[slot]]) != token) slot = (slot + 1) & mask;
  return slot;
}

std::optional<TokenId> Vocabulary::Find(std::string_view token) const {
  const int32_t entry = slots_[SlotOf(token)];
  return entry < 0 ? std::nullopt : std::optional(entries_[entry].id);
}

std::string_view Vocabulary::TokenOf(TokenId id) const {
  return id < std::ssize(by_id_) && by_id_[id] >= 0 ? TextOf(entries_[by_id_[id]]) : std::string_view();
}

}  // namespace ballast
