#include <algorithm>

#include "core/base/format.h"
#include "core/base/utf8.h"
#include "core/text/word_model.h"

namespace ballast {
namespace {

constexpr double kUnknownPenalty = 10;

class Unigram final : public WordModel {
 public:
  Unigram(const JsonValue& model, const Vocabulary& vocabulary, std::span<const double> scores,
          std::pmr::memory_resource* heap)
      : vocabulary_(vocabulary),
        scores_(scores.begin(), scores.end(), heap),
        unknown_(static_cast<TokenId>(model["unk_id"].Int(0, std::ssize(scores) - 1))),
        unknown_score_(std::ranges::min(scores) - kUnknownPenalty),
        byte_fallback_(model["byte_fallback"].BoolOr(false)) {}

  void Encode(std::string_view word, TokenIds& ids, TokenEnds* ends) const override {
    const std::pmr::vector<Path> best = Search(word, ids.get_allocator().resource());
    const size_t before = ids.size();
    for (size_t end = word.size(); end > 0;) {
      size_t start = best[end].start;
      // A run of what is unknown makes one token.
      while (best[end].last == unknown_ && start > 0 && best[start].last == unknown_)
        start = best[start].start;
      const std::string_view text = word.substr(start, end - start);
      const std::optional<TokenId> id = best[end].last == unknown_ ? vocabulary_.Find(text) : best[end].last;
      if (id || !AddBytesBackward(text, ids)) ids.push_back(id.value_or(unknown_));
      // Text that falls back to its bytes has a token for each.
      for (; ends != nullptr && ends->size() < ids.size() - before; --end) ends->push_back(end);
      end = start;
    }
    std::reverse(ids.begin() + static_cast<ptrdiff_t>(before), ids.end());
    if (ends != nullptr) std::ranges::reverse(*ends);
  }

 private:
  // The likeliest way to reach a place in the word.
  struct Path {
    double score = 0;
    uint32_t start = 0;
    TokenId last = -1;
  };

  std::pmr::vector<Path> Search(std::string_view word, std::pmr::memory_resource* heap) const {
    std::pmr::vector<Path> best(word.size() + 1, heap);
    const auto offer = [&](size_t start, size_t end, TokenId id, double score) {
      score += best[start].score;
      if (best[end].last < 0 || score > best[end].score)
        best[end] = {score, static_cast<uint32_t>(start), id};
    };
    for (size_t start = 0; start < word.size(); start += FirstChar(word.substr(start)).size) {
      for (size_t end = start; end < word.size() && std::cmp_less(end - start, vocabulary_.longest());) {
        const bool first = end == start;
        end += FirstChar(word.substr(end)).size;
        const std::optional<TokenId> id = vocabulary_.Find(word.substr(start, end - start));
        if (id || first) offer(start, end, id.value_or(unknown_), id ? scores_[*id] : unknown_score_);
      }
    }
    return best;
  }

  bool AddBytesBackward(std::string_view text, TokenIds& ids) const {
    const auto token_of = [&](uint8_t byte) { return vocabulary_.Find(Format("<0x{:02X}>", byte)); };
    if (!byte_fallback_ ||
        !std::ranges::all_of(text, [&](uint8_t byte) { return token_of(byte).has_value(); }))
      return false;
    for (size_t i = text.size(); i-- > 0;) ids.push_back(*token_of(text[i]));
    return true;
  }

  const Vocabulary& vocabulary_;
  const std::pmr::vector<double> scores_;
  const TokenId unknown_;
  const double unknown_score_;
  const bool byte_fallback_;
};

}  // namespace

std::unique_ptr<WordModel> MakeUnigram(const JsonValue& model, const Vocabulary& vocabulary,
                                       std::span<const double> scores, std::pmr::memory_resource* heap) {
  if (scores.empty() || vocabulary.longest() == 0)
    model.Refuse("whose vocabulary is not a list of pieces and scores");
  return std::make_unique<Unigram>(model, vocabulary, scores, heap);
}

}  // namespace ballast
