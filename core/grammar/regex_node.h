#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/grammar/character_set.h"

namespace ballast {

// How many of something there may be.
struct CountRange {
  static constexpr int64_t kAny = kSaturated;

  bool bounded() const { return most < kAny; }
  bool empty() const { return least > most; }
  CountRange Within(CountRange other) const;

  bool operator==(const CountRange&) const = default;

  int64_t least = 0;
  int64_t most = kAny;
};

// A regular expression, parsed.
struct RegexNode {
  enum class Kind : uint8_t {
    kSequence,
    kChoice,
    kCharacter,
    kRepeat,
    // These two are seen only by the parser.
    kStart,
    kEnd,
  };

  static RegexNode Character(CharacterSet set) { return {.kind = Kind::kCharacter, .set = std::move(set)}; }
  static RegexNode Repeat(RegexNode part, CountRange times);

  // Of the texts that it matches, in characters.
  CountRange Lengths() const;

  // Lowers or raises its counts until every text that it matches has one of these lengths, and is one that it
  // matched before. Parts of variable length share the room evenly. False if it finds no way to.
  bool Narrow(CountRange lengths);

  Kind kind = Kind::kSequence;
  CharacterSet set;              // Of a character.
  std::vector<RegexNode> parts;  // A repeat has one.
  CountRange times;              // Of a repeat.
};

}  // namespace ballast
