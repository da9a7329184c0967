#include "core/grammar/constraint_grammar.h"

#include <optional>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/grammar/regex_parser.h"
#include "core/grammar/regex_rules.h"
#include "core/grammar/schema_document.h"
#include "core/grammar/shape_rules.h"
#include "core/grammar/value_shapes.h"

namespace ballast {
namespace {

std::string AddWholeRegex(Ebnf& grammar, std::string_view text) {
  const std::variant<RegexNode, std::string> parsed = ParseRegex(text, RegexMatch::kWhole, grammar);
  if (const auto* problem = std::get_if<std::string>(&parsed))
    FailArgument("the regular expression cannot be enforced, since it has {}", *problem);
  return AddRegex(grammar, std::get<RegexNode>(parsed), {});
}

std::string AddChoices(Ebnf& grammar, const std::vector<std::string>& choices) {
  if (choices.empty()) FailArgument("the list of choices is empty; give at least one");
  std::vector<std::string> literals;
  for (const std::string& choice : choices) {
    if (ValidUtf8Prefix(choice) != choice.size()) FailArgument("the choice {} is not UTF-8", Quoted(choice));
    grammar.Spend(128 + 16 * std::ssize(choice));  // A control character takes six bytes.
    literals.push_back(Ebnf::Literal(choice));
  }
  return grammar.Rule(Ebnf::Either(literals));
}

}  // namespace

std::string AddSchema(Ebnf& grammar, std::string_view schema, const SchemaOptions& options) {
  std::optional<SchemaDocument> document;
  const auto read = [&](std::string_view text) {
    return ReadShapes(document.emplace(text, options.subject, options.lenient, grammar), options.only_objects,
                      grammar);
  };
  std::vector<ValueShape> shapes;
  try {
    shapes = read(schema);
  } catch (const Error& error) {
    if (!options.lenient || error.code() != ErrorCode::kInvalidArgument) throw;
    shapes = read("true");
  }
  return AddShapes(grammar, shapes, options.outer, options.inner);
}

std::string AddConstraint(Ebnf& grammar, const Constraint& constraint) {
  switch (constraint.kind) {
    case Constraint::Kind::kJsonObject:
      return AddSchema(grammar, "true", {.only_objects = true});
    case Constraint::Kind::kSchema:
      return AddSchema(grammar, constraint.text, {});
    case Constraint::Kind::kRegex:
      return AddWholeRegex(grammar, constraint.text);
    case Constraint::Kind::kChoice:
      break;
  }
  return AddChoices(grammar, constraint.choices);
}

std::string ConstraintGrammar(const Constraint& constraint, std::function<void(int64_t)> charge) {
  Ebnf grammar(std::move(charge));
  const std::string root = AddConstraint(grammar, constraint);
  return std::move(grammar).Finish(root);
}

}  // namespace ballast
