#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "core/grammar/ebnf.h"

namespace ballast {

// The bounds are inclusive. A long double holds both any double and any integer of 64 bits.
struct NumberRange {
  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  long double least = -kInfinity;
  long double most = kInfinity;
  int64_t multiple_of = 0;  // 0 allows fractions, and 1 any whole number.
};

// Returns a rule for the JSON numbers in a range, or nothing if none can be written. They have up to 20
// digits before the point and 17 after it, so that no model can go on for ever. They may have an exponent
// only if that cannot take them out of the range.
std::optional<std::string> AddNumbers(Ebnf& grammar, const NumberRange& range);

}  // namespace ballast
