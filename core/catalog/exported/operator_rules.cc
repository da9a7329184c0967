#include "core/catalog/exported/operator_rules.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr auto kUnaryFunctions =
    std::to_array<std::string_view>({"neg", "pos", "not_", "sym_not", "sym_int", "sym_float", "trunc",
                                     "floor", "ceil", "_sym_sqrt", "sym_sqrt", "abs"});
constexpr auto kBinaryFunctions = std::to_array<std::string_view>(
    {"add", "sub", "mul", "floordiv", "mod", "truediv", "pow", "eq", "ne", "lt", "le", "gt", "ge", "and_",
     "or_", "lshift", "rshift", "sym_max", "sym_min"});

bool Among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

std::string_view LastName(std::string_view target) { return target.substr(target.rfind('.') + 1); }

size_t ArityOf(std::string_view name) {
  if (name == "sym_ite") return 3;
  return Among(kBinaryFunctions, name) ? 2 : Among(kUnaryFunctions, name) ? 1 : 0;
}

double AsFloat(const PythonNumber& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

// Sizes are far inside what a double holds exactly.
PythonNumber AsInteger(double value) {
  if (!(std::abs(value) <= 0x1p53)) FailArgument("a size comes to {}", value);
  return static_cast<int64_t>(value);
}

PythonNumber ApplyUnary(std::string_view name, const PythonNumber& operand) {
  const double x = AsFloat(operand);
  if (name == "not_" || name == "sym_not") return x == 0;
  if (name == "sym_float") return x;
  if (name.ends_with("sqrt")) return std::sqrt(x);
  if (name == "floor") return AsInteger(std::floor(x));
  if (name == "ceil") return AsInteger(std::ceil(x));
  if (name == "trunc" || name == "sym_int") return AsInteger(std::trunc(x));
  const double result = name == "neg" ? -x : name == "abs" ? std::abs(x) : x;
  return std::holds_alternative<double>(operand) ? result : AsInteger(result);
}

double Arithmetic(std::string_view name, double a, double b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "pow") return std::pow(a, b);
  if (name == "sym_max") return std::max(a, b);
  if (name == "sym_min") return std::min(a, b);
  if (name == "lshift") return a * std::exp2(b);
  if (name == "rshift") return std::floor(a / std::exp2(b));
  if (b == 0) FailArgument("a size is divided by zero");
  if (name == "truediv") return a / b;
  return name == "floordiv" ? std::floor(a / b) : a - b * std::floor(a / b);
}

PythonNumber ApplyBinary(std::string_view name, const PythonNumber& left, const PythonNumber& right) {
  const double a = AsFloat(left);
  const double b = AsFloat(right);
  if (name == "eq" || name == "ne") return (a == b) == (name == "eq");
  if (name == "lt" || name == "ge") return (a < b) == (name == "lt");
  if (name == "gt" || name == "le") return (a > b) == (name == "gt");
  if (name == "and_" || name == "or_") {
    const auto x = std::get<int64_t>(AsInteger(a));
    const auto y = std::get<int64_t>(AsInteger(b));
    const int64_t bits = name == "and_" ? x & y : x | y;
    return std::holds_alternative<bool>(left) && std::holds_alternative<bool>(right) ? PythonNumber(bits != 0)
                                                                                     : bits;
  }
  const bool whole = !std::holds_alternative<double>(left) && !std::holds_alternative<double>(right) &&
                     name != "truediv" && (name != "pow" || b >= 0);
  return whole ? AsInteger(Arithmetic(name, a, b)) : Arithmetic(name, a, b);
}

}  // namespace

std::string_view BaseName(std::string_view target) {
  target.remove_prefix(target.find('.') + 1);
  return target.substr(0, target.find('.'));
}

void CheckOperator(std::string_view target, bool python, const Path& file) {
  constexpr auto kOutside = std::to_array<std::string_view>({"from_file", "save", "_print", "print"});
  const std::string_view space = target.substr(0, target.find('.'));
  if (Among(kOutside, BaseName(target)) || space.find("c10d") != std::string_view::npos ||
      space == "symm_mem") {
    FailFile("{}: operator {} touches files or the network, so it is refused", file.native(), Quoted(target));
  }
  const bool known =
      python ? (space == "_operator" || space == "math" || space == "torch") && ArityOf(LastName(target)) > 0
             : space == "aten";
  if (!known) {
    FailFile(
        "{}: operator {} is not supported; only ATen's and cond are, so rewrite that part of the model with "
        "them",
        file.native(), Quoted(target));
  }
}

bool SharesStorage(const Node& node, const Program& program) {
  constexpr auto kViews = std::to_array<std::string_view>({"view",
                                                           "_unsafe_view",
                                                           "view_as",
                                                           "t",
                                                           "numpy_T",
                                                           "mT",
                                                           "transpose",
                                                           "swapaxes",
                                                           "permute",
                                                           "movedim",
                                                           "expand",
                                                           "expand_as",
                                                           "broadcast_to",
                                                           "squeeze",
                                                           "unsqueeze",
                                                           "select",
                                                           "slice",
                                                           "narrow",
                                                           "split",
                                                           "split_with_sizes",
                                                           "tensor_split",
                                                           "chunk",
                                                           "unbind",
                                                           "unflatten",
                                                           "unfold",
                                                           "diagonal",
                                                           "as_strided",
                                                           "alias",
                                                           "detach",
                                                           "dropout",
                                                           "feature_dropout",
                                                           "view_as_real",
                                                           "view_as_complex",
                                                           "lift_fresh"});
  constexpr auto kViewsIfContiguous =
      std::to_array<std::string_view>({"reshape", "reshape_as", "flatten", "contiguous"});
  if (node.kind != Node::Kind::kOperator || node.operands.empty() || node.results.empty()) return false;
  const std::string_view name = BaseName(node.target);
  if (Among(kViews, name) || (name.ends_with('_') && !name.starts_with("__")) || name.starts_with("__i"))
    return true;
  const auto* from = node.operands[0].get<Operand::Value>();
  const auto* to = node.results[0].get<Operand::Value>();
  if (from == nullptr || to == nullptr) return false;
  if (name == "to" || name == "type_as") return program.values[from->id].type == program.values[to->id].type;
  return Among(kViewsIfContiguous, name) && program.values[from->id].contiguous;
}

bool Repacks(const Node& node) {
  constexpr auto kParts =
      std::to_array<std::string_view>({"conv", "lstm", "gru", "rnn", "linear", "matmul", "mm", "einsum",
                                       "tensordot", "attention", "_norm", "softmax", "fft"});
  const std::string_view name = BaseName(node.target);
  return name != "batch_norm" && std::ranges::any_of(kParts, [&](std::string_view part) {
           return name.find(part) != std::string_view::npos;
         });
}

PythonNumber ApplyPython(std::string_view target, std::span<const PythonNumber> operands) {
  const std::string_view name = LastName(target);
  if (operands.size() != ArityOf(name))
    FailArgument("it takes {} operands, not {}", ArityOf(name), operands.size());
  if (operands.size() == 3) return operands[AsFloat(operands[0]) != 0 ? 1 : 2];
  return operands.size() == 1 ? ApplyUnary(name, operands[0]) : ApplyBinary(name, operands[0], operands[1]);
}

}  // namespace ballast
