#include "core/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"

namespace ballast::jinja {
namespace {

using ExpressionKind = Expression::Kind;

constexpr int kMostNesting = 100;
constexpr int kDeepestExpression = 400;

// From the loosest. `not` and the comparisons have the empty level.
constexpr std::array<std::array<std::string_view, 4>, 7> kLevels = {
    {{"or"}, {"and"}, {}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr size_t kComparisonLevel = 2;

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (++parser_.nesting_ > kMostNesting) parser_.Refuse("it is nested too deeply");
}

bool ExpressionParser::Sees(std::string_view word, size_t ahead) const {
  return (Peek(ahead).kind == Token::Kind::kName || Peek(ahead).kind == Token::Kind::kSymbol) &&
         Peek(ahead).text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  const bool seen = Sees(word);
  if (seen) Next();
  return seen;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) Refuse(Format("'{}' is expected, not {}", word, Quoted(Peek().text)));
}

const std::string& ExpressionParser::Expect(Token::Kind kind, std::string_view what) {
  if (Peek().kind != kind)
    Refuse(Format("{} is expected, and {} is not supported there", what, Quoted(Peek().text)));
  return Next().text;
}

void ExpressionParser::Refuse(std::string_view problem) const {
  FailFile("line {}: {}", Peek().line, problem);
}

Expression ExpressionParser::Make(ExpressionKind kind, std::string text,
                                  std::vector<Expression> operands) const {
  Expression made{kind, std::move(text), std::move(operands)};
  for (const Expression& operand : made.operands) made.depth = std::max(made.depth, operand.depth + 1);
  if (made.depth > kDeepestExpression) Refuse("an expression is too long");
  return made;
}

template <typename... Operands>
Expression ExpressionParser::Of(ExpressionKind kind, std::string text, Operands... operands) const {
  std::vector<Expression> all;
  (all.push_back(std::move(operands)), ...);
  return Make(kind, std::move(text), std::move(all));
}

Expression ExpressionParser::Any() {
  const Nested nested(*this);
  Expression value = Or();
  while (Accept("if")) {
    Expression condition = Or();
    value = Of(ExpressionKind::kChoice, "", std::move(condition), std::move(value),
               Accept("else") ? Any() : Expression());
  }
  return value;
}

Expression ExpressionParser::Or() { return Binary(0); }

Expression ExpressionParser::Tuple(Expression (ExpressionParser::*item)()) {
  std::vector<Expression> items;
  items.push_back((this->*item)());
  if (!Sees(",")) return std::move(items[0]);
  while (Accept(",") && Peek().kind != Token::Kind::kClose && !Sees(")")) items.push_back((this->*item)());
  return Make(ExpressionKind::kTuple, "", std::move(items));
}

Expression ExpressionParser::Target() {
  const Nested nested(*this);
  if (Accept("(")) {
    Expression inner = Tuple(&ExpressionParser::Target);
    Expect(")");
    return inner;
  }
  Expression name{ExpressionKind::kName, Expect(Token::Kind::kName, "a name")};
  return Accept(".") ? Of(ExpressionKind::kAttribute, Expect(Token::Kind::kName, "a name"), std::move(name))
                     : name;
}

Expression ExpressionParser::Binary(size_t level) {
  if (level == kComparisonLevel) return Comparison();
  if (level == kLevels.size()) return Unary(true);
  Expression left = Binary(level + 1);
  while (std::ranges::any_of(kLevels[level], [this](std::string_view symbol) { return Sees(symbol); })) {
    std::string symbol = Next().text;
    left = Of(ExpressionKind::kBinary, std::move(symbol), std::move(left), Binary(level + 1));
  }
  return left;
}

Expression ExpressionParser::Comparison() {
  if (Accept("not")) {
    const Nested nested(*this);
    return Of(ExpressionKind::kUnary, "not", Comparison());
  }
  std::vector<Expression> chain;
  chain.push_back(Binary(kComparisonLevel + 1));
  constexpr std::array<std::string_view, 7> kSymbols = {"==", "!=", "<", "<=", ">", ">=", "in"};
  while (std::ranges::any_of(kSymbols, [this](std::string_view symbol) { return Sees(symbol); }) ||
         (Sees("not") && Sees("in", 1))) {
    std::string symbol = Accept("not") ? "not " : "";
    symbol += Next().text;
    chain.push_back(Of(ExpressionKind::kUnary, std::move(symbol), Binary(kComparisonLevel + 1)));
  }
  return chain.size() == 1 ? std::move(chain[0]) : Make(ExpressionKind::kChain, "", std::move(chain));
}

Expression ExpressionParser::Unary(bool with_filters) {
  const Nested nested(*this);
  const std::string sign = Sees("-") || Sees("+") ? Next().text : "";
  Expression value = Postfix(sign.empty() ? Primary() : Of(ExpressionKind::kUnary, sign, Unary(false)));
  while (with_filters && (Sees("|") || Sees("is")))
    value = Next().text == "|" ? Filter(std::move(value)) : Test(std::move(value));
  return value;
}

void ExpressionParser::AddItems(std::string_view closer, std::vector<Expression>& items) {
  while (!Accept(closer)) {
    if (closer == ")" && Peek().kind == Token::Kind::kName && Sees("=", 1)) {
      std::string name = Next().text;
      Next();
      items.push_back(Of(ExpressionKind::kKeyword, std::move(name), Any()));
    } else {
      items.push_back(Any());
    }
    if (closer == "}") {
      Expect(":");
      items.push_back(Any());
    }
    if (!Sees(closer)) Expect(",");
  }
}

Expression ExpressionParser::Primary() {
  if (Peek().kind == Token::Kind::kNumber) return {ExpressionKind::kNumber, Next().text};
  if (Peek().kind == Token::Kind::kString) {
    Expression joined{ExpressionKind::kString};
    while (Peek().kind == Token::Kind::kString) joined.text += Next().text;
    return joined;
  }
  if (Accept("(")) {
    Expression inner = Sees(")") ? Expression{ExpressionKind::kTuple} : Tuple(&ExpressionParser::Any);
    Expect(")");
    return inner;
  }
  if (!Sees("[") && !Sees("{")) return {ExpressionKind::kName, Expect(Token::Kind::kName, "a value")};
  const bool list = Next().text == "[";
  std::vector<Expression> items;
  AddItems(list ? "]" : "}", items);
  return Make(list ? ExpressionKind::kList : ExpressionKind::kDict, "", std::move(items));
}

Expression ExpressionParser::Postfix(Expression value) {
  while (true) {
    if (Accept("[")) {
      value = Subscript(std::move(value));
    } else if (Accept(".")) {
      value = Peek().kind == Token::Kind::kNumber
                  ? Of(ExpressionKind::kIndex, "", std::move(value), Primary())
                  : Of(ExpressionKind::kAttribute, Expect(Token::Kind::kName, "a name"), std::move(value));
    } else if (Accept("(")) {
      const bool method = value.kind == ExpressionKind::kAttribute;
      Expression call = method ? std::move(value) : Of(ExpressionKind::kCall, "", std::move(value));
      AddItems(")", call.operands);
      value = Make(method ? ExpressionKind::kMethod : ExpressionKind::kCall, std::move(call.text),
                   std::move(call.operands));
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::Subscript(Expression value) {
  std::vector<Expression> parts;
  parts.push_back(std::move(value));
  do {
    parts.push_back(Sees(":") || (Sees("]") && parts.size() > 1) ? Expression() : Any());
  } while (parts.size() < 4 && Accept(":"));
  Expect("]");
  if (parts.size() == 2) return Make(ExpressionKind::kIndex, "", std::move(parts));
  parts.resize(4);
  return Make(ExpressionKind::kSlice, "", std::move(parts));
}

Expression ExpressionParser::Filter(Expression value) {
  Expression filter = Of(ExpressionKind::kFilter, Expect(Token::Kind::kName, "a filter"), std::move(value));
  if (Accept("(")) AddItems(")", filter.operands);
  return Make(ExpressionKind::kFilter, std::move(filter.text), std::move(filter.operands));
}

Expression ExpressionParser::Test(Expression value) {
  const bool negated = Accept("not");
  Expression test = Of(ExpressionKind::kTest, Expect(Token::Kind::kName, "a test"), std::move(value));
  const Token::Kind next = Peek().kind;
  if (Accept("(")) {
    AddItems(")", test.operands);
  } else if (next == Token::Kind::kString || next == Token::Kind::kNumber || Sees("[") || Sees("{") ||
             (next == Token::Kind::kName && !Sees("else") && !Sees("or") && !Sees("and") && !Sees("if"))) {
    test.operands.push_back(Postfix(Primary()));
  }
  test = Make(ExpressionKind::kTest, std::move(test.text), std::move(test.operands));
  return negated ? Of(ExpressionKind::kUnary, "not", std::move(test)) : test;
}

}  // namespace ballast::jinja
