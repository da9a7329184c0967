#include "core/tasks/generate/ngram_drafter.h"

#include <algorithm>
#include <bit>

namespace ballast {

// It scans the text, which takes far less than attending to it does, and needs no index to be charged for.
void NgramDrafter::Propose(std::span<const TokenId> tokens, int64_t most) {
  guesses_.clear();
  matched_ = 0;
  const int64_t size = std::ssize(tokens);
  int64_t source = 0;
  for (int64_t end = size - 1; end > 0 && matched_ < kLongestMatch; --end) {
    int64_t length = 0;
    while (length < std::min(end, kLongestMatch) && tokens[end - 1 - length] == tokens[size - 1 - length])
      ++length;
    if (length <= matched_) continue;
    matched_ = length;
    source = end;
  }
  // A text that repeats itself runs on into the guesses.
  for (int64_t i = 0; matched_ > 0 && i < most; ++i) guesses_.push_back(tokens[source + i % (size - source)]);
}

size_t NgramDrafter::KindOf(size_t index) const {
  return std::bit_width(std::min<size_t>(matched_ + index, kLongestMatch)) - 1;
}

std::vector<double> NgramDrafter::Chances() const {
  std::vector<double> chances(guesses_.size());
  for (size_t i = 0; i < chances.size(); ++i) chances[i] = chances_[KindOf(i)].value();
  return chances;
}

void NgramDrafter::Learn(std::span<const TokenId> followed) {
  for (size_t i = 0; i < std::min(followed.size(), guesses_.size()); ++i) {
    chances_[KindOf(i)].Add(followed[i] == guesses_[i]);
    if (followed[i] != guesses_[i]) break;
  }
  guesses_.clear();
}

}  // namespace ballast
