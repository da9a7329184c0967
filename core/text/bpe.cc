#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <span>
#include <string>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/text/word_model.h"

namespace ballast {
namespace {

class Bpe final : public WordModel {
 public:
  static size_t SlotsFor(size_t merges) { return merges * 3 / 2 + 2; }
  static size_t BytesFor(size_t merges) { return SlotsFor(merges) * sizeof(Merge); }

  Bpe(const JsonValue& model, const Vocabulary& vocabulary, const MergeList& merges,
      std::span<const double> scores, std::pmr::memory_resource* heap)
      : vocabulary_(vocabulary),
        merges_(SlotsFor(merges.size()), heap),
        ranks_(heap),
        fuse_unknown_(model["fuse_unk"].BoolOr(false)),
        ignore_merges_(model["ignore_merges"].BoolOr(false)) {
    model["dropout"].RefuseUnless("0");
    model["continuing_subword_prefix"].RefuseUnless(R"("")");
    model["end_of_word_suffix"].RefuseUnless(R"("")");
    if (model["unk_token"].present()) unknown_ = vocabulary.Find(model["unk_token"].String());
    if (model["byte_fallback"].BoolOr(false)) {
      for (size_t byte = 0; byte < 256; ++byte)
        byte_tokens_[byte] = vocabulary.Find(Format("<0x{:02X}>", byte));
    }
    if (merges.size() == 0) RankBy(scores);
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view left = merges.Half(2 * rank);
      const std::string_view right = merges.Half(2 * rank + 1);
      const auto first = vocabulary.Find(left);
      const auto second = vocabulary.Find(right);
      const auto merged = vocabulary.Find({left.data(), left.size() + right.size()});  // They are adjacent.
      if (!first || !second || !merged) {
        model.Refuse(
            Format("whose merge of {} and {} is not in its vocabulary", Quoted(left), Quoted(right)));
      }
      merges_[SlotOf(*first, *second)] = {*first, *second, *merged, static_cast<int32_t>(rank)};
    }
  }

  void Encode(std::string_view word, TokenIds& ids, TokenEnds* ends) const override {
    if (ignore_merges_) {
      if (const std::optional<TokenId> whole = vocabulary_.Find(word)) {
        ids.push_back(*whole);
        if (ends != nullptr) ends->push_back(word.size());
        return;
      }
    }
    // Most words fit on the stack. A whole prompt can be one word, so merging uses a heap, not rescans.
    std::array<std::byte, 2048> stack;
    std::pmr::monotonic_buffer_resource near(stack.data(), stack.size(), ids.get_allocator().resource());
    std::pmr::vector<Symbol> symbols(word.size() <= 32 ? &near : ids.get_allocator().resource());
    Spell(word, symbols, ends);
    MergeAll(symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.id >= 0) ids.push_back(symbol.id);
    }
    if (ends == nullptr) return;
    // A token ends where the last of the symbols that were merged into it does.
    size_t count = 0;
    for (const Symbol& symbol : symbols) {
      if (symbol.id >= 0) (*ends)[count++] = (*ends)[symbol.next - 1];
    }
    ends->resize(count);
  }

 private:
  struct Merge {
    TokenId left = -1;
    TokenId right = -1;
    TokenId merged = -1;
    int32_t rank = -1;
  };

  // A linked list in an array. One that has been merged into its predecessor has id -1.
  struct Symbol {
    TokenId id;
    int32_t previous;
    int32_t next;
  };

  size_t SlotOf(TokenId left, TokenId right) const {
    const uint64_t hash =
        ((static_cast<uint64_t>(left) << 32) | static_cast<uint32_t>(right)) * 0x9e3779b97f4a7c15;
    size_t slot = ((hash >> 32) * merges_.size()) >> 32;
    while (merges_[slot].rank >= 0 && (merges_[slot].left != left || merges_[slot].right != right)) {
      if (++slot == merges_.size()) slot = 0;
    }
    return slot;
  }

  // Equal scores go by id, since files that were converted from a tokenizer.json give all the same one.
  void RankBy(std::span<const double> scores) {
    std::pmr::vector<TokenId> order(scores.size(), ranks_.get_allocator());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](TokenId id) { return std::pair(-scores[id], id); });
    ranks_.resize(scores.size());
    for (int32_t rank = 0; const TokenId id : order) ranks_[id] = rank++;
  }

  // Its rank is -1 if there is none.
  Merge MergeOf(TokenId left, TokenId right) const {
    if (ranks_.empty()) return merges_[SlotOf(left, right)];
    const std::optional<TokenId> merged =
        vocabulary_.Find(std::string(vocabulary_.TokenOf(left)).append(vocabulary_.TokenOf(right)));
    if (!merged || *merged >= std::ssize(ranks_)) return {};
    return {left, right, *merged, ranks_[*merged]};
  }

  void Spell(std::string_view word, std::pmr::vector<Symbol>& symbols, TokenEnds* ends) const {
    const size_t size = word.size();
    symbols.reserve(size);
    const auto add = [&](TokenId id, size_t end) {
      if (ends != nullptr) ends->push_back(end);
      const auto index = static_cast<int32_t>(symbols.size());
      symbols.push_back({id, index - 1, index + 1});
    };
    bool after_unknown = false;
    while (!word.empty()) {
      const std::string_view letter = word.substr(0, FirstChar(word).size);
      word.remove_prefix(letter.size());
      const size_t end = size - word.size();
      const bool fuse = fuse_unknown_ && std::exchange(after_unknown, false);
      if (const std::optional<TokenId> id = vocabulary_.Find(letter)) {
        add(*id, end);
      } else if (std::ranges::all_of(letter, [&](uint8_t byte) { return byte_tokens_[byte].has_value(); })) {
        for (size_t at = end - letter.size(); const uint8_t byte : letter)
          add(byte_tokens_[byte].value_or(0), ++at);
      } else if (unknown_) {
        if (!fuse) add(*unknown_, end);
        if (ends != nullptr) ends->back() = end;
        after_unknown = true;
      }
    }
  }

  void MergeAll(std::pmr::vector<Symbol>& symbols) const {
    // The merge of the symbol at `at` with the next.
    const auto merge_at = [&](int32_t at) {
      if (at < 0 || symbols[at].id < 0 || symbols[at].next == std::ssize(symbols)) return Merge();
      return MergeOf(symbols[at].id, symbols[symbols[at].next].id);
    };
    std::pmr::vector<std::pair<int32_t, int32_t>> queue(symbols.get_allocator());  // Of rank and place.
    queue.reserve(symbols.size());
    const auto offer = [&](int32_t at) {
      const int32_t rank = merge_at(at).rank;
      if (rank < 0) return;
      queue.emplace_back(rank, at);
      std::ranges::push_heap(queue, std::greater());
    };
    for (int32_t at = 0; at < std::ssize(symbols); ++at) offer(at);
    while (!queue.empty()) {
      std::ranges::pop_heap(queue, std::greater());
      const auto [rank, at] = queue.back();
      queue.pop_back();
      const Merge merge = merge_at(at);
      if (merge.rank != rank) continue;  // One of the two has changed since.
      Symbol& right = symbols[symbols[at].next];
      right.id = -1;
      symbols[at].id = merge.merged;
      symbols[at].next = right.next;
      if (right.next < std::ssize(symbols)) symbols[right.next].previous = at;
      offer(symbols[at].previous);
      offer(at);
    }
  }

  const Vocabulary& vocabulary_;
  std::pmr::vector<Merge> merges_;   // Open addressing.
  std::pmr::vector<int32_t> ranks_;  // Of each token, if scores take the place of merges.
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  std::optional<TokenId> unknown_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace

int64_t BpeBytes(int64_t merges) { return static_cast<int64_t>(Bpe::BytesFor(merges)); }

std::unique_ptr<WordModel> MakeBpe(const JsonValue& model, const TokenizerTables& tables,
                                   std::pmr::memory_resource* heap) {
  return std::make_unique<Bpe>(model, tables.vocabulary, tables.merges, tables.scores, heap);
}

}  // namespace ballast
