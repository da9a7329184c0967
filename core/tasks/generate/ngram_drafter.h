#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/tasks/generate/hit_chance.h"
#include "core/text/vocabulary.h"

namespace ballast {

// Guesses that a text goes on as it did the last time that it ended in the same way. Its guesses are scored
// against the tokens that follow whether or not a step has checked them, so learning costs nothing.
class NgramDrafter {
 public:
  // Makes up to `most` guesses.
  void Propose(std::span<const TokenId> tokens, int64_t most);
  std::span<const TokenId> guesses() const { return guesses_; }
  // For each guess, that it is right if those before it are.
  std::vector<double> Chances() const;
  // Takes the tokens that have followed, and forgets the guesses.
  void Learn(std::span<const TokenId> followed);

 private:
  static constexpr int64_t kLongestMatch = 16;

  // Which of `chances_` the guess of that index counts for.
  size_t KindOf(size_t index) const;

  std::vector<TokenId> guesses_;
  int64_t matched_ = 0;  // Tokens, before the first guess.
  // After a match of 1 token, of 2 or 3, of 4 to 7, of 8 to 15, and of more.
  std::array<HitChance, 5> chances_ = {HitChance(0.1), HitChance(0.3), HitChance(0.55), HitChance(0.75),
                                       HitChance(0.85)};
};

}  // namespace ballast
