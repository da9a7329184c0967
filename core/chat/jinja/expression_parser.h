#pragma once

#include <initializer_list>
#include <vector>

#include "core/chat/jinja/lexer.h"
#include "core/chat/jinja/syntax.h"

namespace ballast::jinja {

// Reads expressions from a template's tokens, with Jinja's precedence.
class ExpressionParser {
 public:
  // Counts one more level of recursion while it lives.
  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& Next() { return tokens_[at_ + 1 < tokens_.size() ? at_++ : at_]; }
  // A name or a symbol.
  bool Sees(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  const std::string& Expect(Token::Kind kind, std::string_view what);
  [[noreturn]] void Refuse(std::string_view problem) const;

  Expression Any();
  // Stops before an `if`.
  Expression Or();
  // Several, with commas between them, are a tuple.
  Expression Tuple(Expression (ExpressionParser::*item)());
  // A name, a namespace's attribute, or several in brackets.
  Expression Target();
  // After its bar.
  Expression Filter(Expression value);

 private:
  Expression Make(Expression::Kind kind, std::string text, std::vector<Expression> operands) const;
  template <typename... Operands>
  Expression Of(Expression::Kind kind, std::string text, Operands... operands) const;
  Expression Binary(size_t level);
  Expression Comparison();
  Expression Unary(bool with_filters);
  Expression Primary();
  Expression Postfix(Expression value);
  Expression Subscript(Expression value);
  Expression Test(Expression value);
  // Up to and with the `closer`.
  void AddItems(std::string_view closer, std::vector<Expression>& items);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
};

}  // namespace ballast::jinja
