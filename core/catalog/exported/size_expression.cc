#include "core/catalog/exported/size_expression.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
constexpr int kDeepest = 64;

double Unary(std::string_view function, double x) {
  if (function == "FloorToInt" || function == "floor") return std::floor(x);
  if (function == "CeilToInt" || function == "ceiling") return std::ceil(x);
  if (function == "TruncToInt" || function == "TruncToFloat") return std::trunc(x);
  if (function == "RoundToInt") return std::nearbyint(x);
  if (function == "Abs") return std::abs(x);
  if (function == "OpaqueUnaryFn_sqrt") return std::sqrt(x);
  return function == "Integer" || function == "Float" || function == "ToFloat" || function == "Identity"
             ? x
             : kNone;
}

double Binary(std::string_view function, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return kNone;
  if (function == "Add") return a + b;
  if (function == "Mul") return a * b;
  if (function == "Max") return std::max(a, b);
  if (function == "Min") return std::min(a, b);
  if (function == "FloorDiv" || function == "CleanDiv") return std::floor(a / b);
  if (function == "CeilDiv") return std::ceil(a / b);
  if (function == "Mod" || function == "PythonMod") return a - b * std::floor(a / b);
  if (function == "Rational" || function.ends_with("TrueDiv")) return a / b;
  return function.find("Pow") != std::string_view::npos ? std::pow(a, b) : kNone;
}

}  // namespace

SizeExpression SizeExpression::Parse(std::string_view text) { return Parse(text, 0); }

SizeExpression SizeExpression::Parse(std::string_view& rest, int depth) {
  const size_t end = std::min(rest.find_first_of("(),"), rest.size());
  std::string word(Trimmed(rest.substr(0, end)));
  std::erase(word, '\'');
  rest.remove_prefix(end);
  SizeExpression result;
  if (!rest.starts_with('(') || depth == kDeepest) {
    result.number_ = ParseNumber(word).value_or(kNone);
    result.name_ = std::move(word);
    return result;
  }
  result.function_ = word.empty() ? "Identity" : word;
  do {
    rest.remove_prefix(1);
    SizeExpression operand = Parse(rest, depth + 1);
    // Keyword arguments only say what is assumed of a symbol, or how precise a number is.
    if (operand.name_.find('=') == std::string::npos) result.operands_.push_back(std::move(operand));
  } while (rest.starts_with(','));
  if (rest.starts_with(')')) rest.remove_prefix(1);
  if (word == "Symbol" && !result.operands_.empty())
    result.name_ = std::exchange(result.operands_, {})[0].name_;
  return result;
}

double SizeExpression::Compute(const SymbolValues& symbols) const {
  if (function_.empty()) return number_;
  if (operands_.empty()) {
    const auto found = symbols.find(name_);
    return found == symbols.end() ? kNone : static_cast<double>(found->second);
  }
  double value = operands_[0].Compute(symbols);
  for (size_t i = 1; i < operands_.size(); ++i)
    value = Binary(function_, value, operands_[i].Compute(symbols));
  return operands_.size() == 1 ? Unary(function_, value) : value;
}

std::optional<int64_t> SizeExpression::Evaluate(const SymbolValues& symbols) const {
  const double value = Compute(symbols);
  if (std::isnan(value)) return std::nullopt;
  return static_cast<int64_t>(std::clamp<double>(value, -kSaturated, kSaturated));
}

std::vector<std::string> SizeExpression::Symbols() const {
  if (!symbol().empty()) return {name_};
  std::vector<std::string> names;
  for (const SizeExpression& operand : operands_) {
    for (std::string& name : operand.Symbols()) {
      if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace ballast
