#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ballast {

// The sizes that one request gives a program's symbols.
using SymbolValues = std::map<std::string, int64_t, std::less<>>;

// A size in an exported program: a number, or a formula of symbols as SymPy's srepr writes it.
class SizeExpression {
 public:
  explicit SizeExpression(int64_t number = 0) : number_(static_cast<double>(number)) {}
  // What it cannot read has no value.
  static SizeExpression Parse(std::string_view text);

  // Nothing if it depends on a symbol with no value, such as one for the size of a result.
  std::optional<int64_t> Evaluate(const SymbolValues& symbols) const;
  std::optional<int64_t> constant() const { return Evaluate({}); }
  // Each once.
  std::vector<std::string> Symbols() const;
  // Empty unless it is one symbol alone.
  std::string_view symbol() const { return function_ == "Symbol" ? std::string_view(name_) : ""; }

 private:
  static SizeExpression Parse(std::string_view& rest, int depth);
  // NaN for none.
  double Compute(const SymbolValues& symbols) const;

  std::string function_;  // Empty for a number.
  std::string name_;
  double number_;
  std::vector<SizeExpression> operands_;
};

}  // namespace ballast
