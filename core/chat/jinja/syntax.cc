#include "core/chat/jinja/syntax.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/chat/jinja/expression_parser.h"

namespace ballast::jinja {
namespace {

using StatementKind = Statement::Kind;

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Up to and with the name of one of the `ends`, which `found` gets; with none, to the end.
  std::vector<Statement> Body(std::initializer_list<std::string_view> ends, std::string& found) {
    const Nested nested(*this);
    std::vector<Statement> body;
    for (const Token* token = &Next(); token->kind != Token::Kind::kEnd; token = &Next()) {
      Statement statement{.line = token->line, .text = token->text};
      if (token->kind == Token::Kind::kOpenOutput) {
        statement.kind = StatementKind::kOutput;
        statement.expressions.push_back(Tuple(&ExpressionParser::Any));
        Close();
      } else if (token->kind == Token::Kind::kOpenTag) {
        found = Expect(Token::Kind::kName, "a tag");
        if (std::ranges::count(ends, found) > 0) return body;
        ReadTag(std::string(found), statement);
      }
      body.push_back(std::move(statement));
    }
    if (ends.size() > 0) Refuse(Format("'{}' is missing", *std::prev(ends.end())));
    return body;
  }

 private:
  void Close() { Expect(Token::Kind::kClose, "the end of the tag"); }

  // The rest of an opening tag, its body and its closing tag.
  std::vector<Statement> Block(std::string_view end) {
    Close();
    std::string found;
    std::vector<Statement> body = Body({end}, found);
    Close();
    return body;
  }

  // A block whose text is captured, which no break can leave.
  std::vector<Statement> Captured(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    ++scopes_;
    std::vector<Statement> body = Block(end);
    --scopes_;
    loops_ = loops;
    return body;
  }

  void ReadTag(const std::string& tag, Statement& out) {
    if (tag == "if") {
      ReadIf(out);
    } else if (tag == "for") {
      ReadFor(out);
    } else if (tag == "set" || tag == "filter") {
      ReadSet(tag == "set", out);
    } else if (tag == "macro") {
      ReadMacro(out);
    } else if (tag == "generation") {
      out.kind = StatementKind::kScope;
      out.body = Captured("endgeneration");
    } else if ((tag == "break" || tag == "continue") && loops_ > 0) {
      out.kind = tag == "break" ? StatementKind::kBreak : StatementKind::kContinue;
      Close();
    } else {
      Refuse(Format("tag {} is not supported there", Quoted(tag)));
    }
  }

  void ReadIf(Statement& out) {
    const Nested nested(*this);
    out.kind = StatementKind::kIf;
    out.expressions.push_back(Tuple(&ExpressionParser::Any));
    Close();
    std::string found;
    out.body = Body({"elif", "else", "endif"}, found);
    if (found == "elif") {
      ReadIf(out.otherwise.emplace_back(Statement{.line = Peek().line}));
    } else if (found == "else") {
      out.otherwise = Block("endif");
    } else {
      Close();
    }
  }

  void ReadFor(Statement& out) {
    out.kind = StatementKind::kFor;
    out.expressions.push_back(Tuple(&ExpressionParser::Target));
    Expect("in");
    out.expressions.push_back(Tuple(&ExpressionParser::Or));
    out.expressions.push_back(Accept("if") ? Any() : Expression());
    Close();
    std::string found;
    ++loops_;
    ++scopes_;
    out.body = Body({"else", "endfor"}, found);
    --loops_;
    found == "else" ? void(out.otherwise = Block("endfor")) : Close();
    --scopes_;
  }

  void ReadSet(bool assigns, Statement& out) {
    out.kind = assigns ? StatementKind::kSet : StatementKind::kFilter;
    if (assigns) out.expressions.push_back(Tuple(&ExpressionParser::Target));
    if (assigns && Accept("=")) {
      out.expressions.push_back(Tuple(&ExpressionParser::Any));
      Close();
      return;
    }
    Expression value{Expression::Kind::kName};
    if (!assigns) value = Filter(std::move(value));
    while (Accept("|")) value = Filter(std::move(value));
    out.expressions.push_back(std::move(value));
    out.body = Captured(assigns ? "endset" : "endfilter");
  }

  void ReadMacro(Statement& out) {
    if (scopes_ > 0) Refuse("a macro inside a loop or a block is not supported");
    out.kind = StatementKind::kMacro;
    out.text = Expect(Token::Kind::kName, "a name");
    for (Expect("("); !Accept(")");) {
      Expression& parameter = out.expressions.emplace_back(
          Expression{Expression::Kind::kKeyword, Expect(Token::Kind::kName, "a name")});
      if (Accept("=")) parameter.operands.push_back(Any());
      if (!Sees(")")) Expect(",");
    }
    out.body = Captured("endmacro");
  }

  int loops_ = 0;
  int scopes_ = 0;
};

}  // namespace

std::vector<Statement> Parse(std::string_view source) {
  std::string found;
  return Parser(Tokenize(source)).Body({}, found);
}

}  // namespace ballast::jinja
