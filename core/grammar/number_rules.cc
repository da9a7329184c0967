#include "core/grammar/number_rules.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/format.h"
#include "core/grammar/regex_rules.h"

namespace ballast {
namespace {

constexpr size_t kWholeDigits = 20;
constexpr size_t kFractionDigits = 17;
constexpr long double kTooLarge = 1e20L;

struct Digits {
  std::string whole;
  std::string fraction;  // Of kFractionDigits.
};

// The bound of a magnitude, moved inwards to what can be written.
Digits DigitsOf(long double bound, bool is_lower, bool fractions) {
  if (bound >= kTooLarge) return {std::string(kWholeDigits, '9'), std::string(kFractionDigits, '9')};
  if (!fractions)
    return {Format("{:.0f}", is_lower ? std::ceil(bound) : std::floor(bound)),
            std::string(kFractionDigits, '0')};

  // A reader rounds to a double, which keeps the order. So the shortest text of a double is a safe bound.
  auto value = static_cast<double>(bound);
  if (is_lower ? value < bound : value > bound) value = std::nextafter(value, is_lower ? HUGE_VAL : 0);
  std::array<char, 400> buffer{};
  const std::string_view text(
      buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::fixed).ptr);
  const size_t point = std::min(text.find('.'), text.size());
  Digits digits{std::string(text.substr(0, point)),
                std::string(text.substr(std::min(point + 1, text.size())))};
  const bool is_cut = digits.fraction.size() > kFractionDigits;
  digits.fraction.resize(kFractionDigits, '0');
  if (is_cut && is_lower) {
    // A double with so many decimals is under 0.1, so the carry stays within them.
    digits.fraction = Format("{:0{}}", std::stoll(digits.fraction) + 1, kFractionDigits);
  }
  return digits;
}

// Writes the automaton that reads a number with no sign, and compares it with the bounds digit by digit.
// States that allow the same texts have the same body, and so become one rule.
class MagnitudeWriter {
 public:
  using MaybeRule = std::optional<std::string>;

  MagnitudeWriter(Ebnf& grammar, Digits low, Digits high, int64_t multiple_of, std::string ending)
      : grammar_(grammar),
        low_(std::move(low)),
        high_(std::move(high)),
        multiple_of_(multiple_of),
        ending_(std::move(ending)) {}

  MaybeRule Write() {
    return RuleOf(Branches([&](int digit) {
      const WholeState state = After({}, digit);
      return digit == 0 ? Point(state) : Whole(state);
    }));
  }

 private:
  struct WholeState {
    auto operator<=>(const WholeState&) const = default;

    size_t count = 0;
    // How the digits so far compare with as many of each bound's: -1, 0 or 1.
    int to_low = 0;
    int to_high = 0;
    int64_t remainder = 0;
  };

  static int Compared(int so_far, int digit, std::string_view bound, size_t place) {
    if (so_far != 0 || place >= bound.size()) return so_far;
    return std::clamp(digit - (bound[place] - '0'), -1, 1);
  }

  WholeState After(const WholeState& state, int digit) const {
    return {state.count + 1, Compared(state.to_low, digit, low_.whole, state.count),
            Compared(state.to_high, digit, high_.whole, state.count),
            (10 * state.remainder + digit) % std::max<int64_t>(multiple_of_, 1)};
  }

  MaybeRule RuleOf(const std::vector<std::string>& ways) {
    return ways.empty() ? std::nullopt : MaybeRule(grammar_.Rule(Ebnf::Either(ways)));
  }

  // An alternative for each rule that some digits lead to.
  template <typename Next>
  std::vector<std::string> Branches(const Next& next) {
    constexpr int64_t kStateBytes = 256;
    grammar_.Spend(kStateBytes);
    std::map<std::string, CharacterSet> digits_by_rule;
    for (int digit = 0; digit <= 9; ++digit) {
      if (const MaybeRule rule = next(digit)) digits_by_rule[*rule].Add(CharacterSet::Of('0' + digit));
    }
    std::vector<std::string> ways;
    ways.reserve(digits_by_rule.size() + 1);
    for (const auto& [rule, digits] : digits_by_rule)
      ways.push_back(CharacterExpression(digits) + " " + rule);
    return ways;
  }

  // More digits, or the end of the whole part.
  MaybeRule Whole(const WholeState& state) {
    if (state.count > high_.whole.size()) return std::nullopt;
    if (const auto known = wholes_.find(state); known != wholes_.end()) return known->second;
    std::vector<std::string> ways = Branches([&](int digit) { return Whole(After(state, digit)); });
    if (const MaybeRule end = Point(state)) ways.push_back(*end);
    return wholes_[state] = RuleOf(ways);
  }

  MaybeRule Point(const WholeState& state) {
    const auto order = [&](int by_digits, const Digits& bound) {
      if (state.count == bound.whole.size()) return by_digits;
      return state.count < bound.whole.size() ? -1 : 1;
    };
    const int to_low = order(state.to_low, low_);
    const int to_high = order(state.to_high, high_);
    if (to_low < 0 || to_high > 0 || state.remainder != 0) return std::nullopt;
    return Fraction(0, to_low, to_high);
  }

  MaybeRule Fraction(size_t count, int to_low, int to_high) {
    if (to_low < 0 || to_high > 0) return std::nullopt;
    const std::tuple key(count, to_low, to_high);
    if (const auto known = fractions_.find(key); known != fractions_.end()) return known->second;
    std::vector<std::string> ways;
    if (multiple_of_ == 0 && count < kFractionDigits) {
      ways = Branches([&](int digit) {
        return Fraction(count + 1, Compared(to_low, digit, low_.fraction, count),
                        Compared(to_high, digit, high_.fraction, count));
      });
    }
    if (count == 0 && !ways.empty()) ways = {R"("." )" + *RuleOf(ways)};
    if (to_low > 0 || low_.fraction.find_first_not_of('0', count) == std::string::npos)
      ways.push_back(ending_);
    return fractions_[key] = RuleOf(ways);
  }

  Ebnf& grammar_;
  const Digits low_;
  const Digits high_;
  const int64_t multiple_of_;
  const std::string ending_;
  std::map<WholeState, MaybeRule> wholes_;
  std::map<std::tuple<size_t, int, int>, MaybeRule> fractions_;
};

}  // namespace

std::optional<std::string> AddNumbers(Ebnf& grammar, const NumberRange& range) {
  constexpr long double kTiniest = std::numeric_limits<double>::denorm_min();
  const bool fractions = range.multiple_of == 0;
  std::vector<std::string> ways;
  const auto add = [&](std::string_view sign, long double low, long double high) {
    if (low > high || low >= kTooLarge) return;
    const bool any_size = low <= kTiniest && high >= std::numeric_limits<double>::max();
    const std::string ending =
        fractions && any_size ? grammar.Shared("exponent", R"("" | [eE] [+\-]? [0-9] [0-9]?)") : R"("")";
    // Adding 0 takes the sign off a negative zero.
    MagnitudeWriter writer(grammar, DigitsOf(low + 0, true, fractions), DigitsOf(high + 0, false, fractions),
                           range.multiple_of, ending);
    if (const std::optional<std::string> rule = writer.Write()) ways.push_back(std::string(sign) + *rule);
  };
  add("", std::max(range.least, 0.0L), range.most);
  add(R"("-" )", std::max(-range.most, kTiniest), -range.least);
  if (ways.empty()) return std::nullopt;
  return grammar.Rule(Ebnf::Either(ways));
}

}  // namespace ballast
