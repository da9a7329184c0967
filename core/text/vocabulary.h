#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ballast {

using TokenId = int32_t;
inline constexpr TokenId kLargestTokenId = (1 << 24) - 1;

// Tokens and their ids, both ways, in about 25 bytes a token beside the text.
class Vocabulary {
 public:
  explicit Vocabulary(std::pmr::memory_resource* heap)
      : text_(heap), entries_(heap), slots_(heap), by_id_(heap) {}

  // The memory that it takes, once Reserve() has been given the same counts.
  static int64_t BytesFor(int64_t tokens, int64_t text_bytes, TokenId largest_id);

  // Reserve(), Add() every token, then Seal() once before any lookup.
  void Reserve(int64_t tokens, int64_t text_bytes);
  void Add(std::string_view token, TokenId id);
  void Seal();

  std::optional<TokenId> Find(std::string_view token) const;

  // Empty for an id that has no token.
  std::string_view TokenOf(TokenId id) const;

  bool empty() const { return entries_.empty(); }
  int64_t size() const { return std::ssize(entries_); }
  int64_t longest() const { return longest_; }

 private:
  struct Entry {
    uint32_t offset;
    uint32_t size;
    TokenId id;
  };

  std::string_view TextOf(const Entry& entry) const { return {text_.data() + entry.offset, entry.size}; }
  static size_t SlotsFor(size_t tokens);
  size_t SlotOf(std::string_view token) const;

  std::pmr::string text_;
  std::pmr::vector<Entry> entries_;
  std::pmr::vector<int32_t> slots_;  // Open addressing; this and by_id_ index entries_, or hold -1.
  std::pmr::vector<int32_t> by_id_;
  int64_t longest_ = 0;
};

}  // namespace ballast
