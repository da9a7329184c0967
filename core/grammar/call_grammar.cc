#include "core/grammar/call_grammar.h"

#include "core/base/units.h"
#include "core/chat/jinja/printing.h"
#include "core/grammar/constraint_grammar.h"

namespace ballast {
namespace {

// A tool that is not strict must not be refused for being slow to compile, so only this much of such schemas
// is enforced. A rule for strings takes as long as some KiB of anything else.
constexpr int64_t kMostLenientCost = 96 * kKiB;
constexpr int64_t kStringRuleCost = 3 * kKiB;

int64_t CompilingCost(std::string_view schema) {
  int64_t cost = std::ssize(schema);
  for (const std::string_view keyword : {R"(Length": )", R"("pattern": ")", R"("format": ")"}) {
    for (size_t at = schema.find(keyword); at != std::string_view::npos; at = schema.find(keyword, at + 1))
      cost += kStringRuleCost;
  }
  return cost;
}

SchemaOptions ArgumentOptions(ArgumentSyntax syntax) {
  SchemaOptions options{.only_objects = true};
  switch (syntax) {
    case ArgumentSyntax::kJson:
      break;
    case ArgumentSyntax::kXml:
      options.outer = {.open = "",
                       .before_name = std::string(kXmlParameter),
                       .after_name = ">\n",
                       .after_value = Format("\n{}\n", kXmlParameterEnd),
                       .separator = "",
                       .close = "",
                       .spaced = false,
                       .before_string = "",
                       .after_string = "",
                       .escapes = false};
      break;
    case ArgumentSyntax::kGemma:
      options.outer = {.before_name = "",
                       .after_name = ":",
                       .spaced = false,
                       .before_string = std::string(kGemmaQuote),
                       .after_string = std::string(kGemmaQuote),
                       .escapes = false};
      options.inner = options.outer;
      break;
    case ArgumentSyntax::kPython:
      options.outer = {.open = "(",
                       .before_name = "",
                       .after_name = "=",
                       .separator = ", ",
                       .close = ")",
                       .spaced = false};
      break;
  }
  return options;
}

}  // namespace

const std::vector<std::string>& CallGrammar::Arguments(ArgumentSyntax syntax) {
  std::vector<std::string>& rules = arguments_[syntax];
  if (!rules.empty()) return rules;
  SchemaOptions options = ArgumentOptions(syntax);
  int64_t room = options_.holds_all ? kMostLenientCost : 0;
  std::string any;
  for (const OfferedTool& tool : tools_) {
    options.subject = Format("the schema of strict tool {}", Quoted(tool.name.text));
    options.lenient = !tool.strict;
    const jinja::Value schema = tool.parameters.defined() && !tool.parameters.is_none()
                                    ? jinja::ToJson(tool.parameters, {}, box_)
                                    : jinja::Value::Literal(R"({"additionalProperties": false})");
    const int64_t cost = tool.strict ? 0 : CompilingCost(schema.text);
    if (cost <= room) {
      room -= cost;
      rules.push_back(grammar_.Rule(AddSchema(grammar_, schema.text, options)));
    } else {
      if (any.empty()) any = grammar_.Rule(AddSchema(grammar_, "{}", options));
      rules.push_back(any);
    }
  }
  return rules;
}

std::string CallGrammar::AfterOpening(const CallForm& form) {
  const std::vector<std::string>& arguments = Arguments(form.syntax);
  const std::string id =
      form.after_id.empty() ? "" : Format("[a-zA-Z0-9]{{9}} {}", Ebnf::Literal(form.after_id));
  std::vector<std::string> choices;
  for (size_t i = 0; i < tools_.size(); ++i) {
    const jinja::Value quoted = jinja::ToJson(tools_[i].name, {}, box_);
    const std::string_view name =
        form.is_object() ? quoted.text.substr(1, quoted.text.size() - 2) : tools_[i].name.text;
    choices.push_back(
        Format("{} {} {}", Ebnf::Literal(Format("{}{}", name, form.after_name)), id, arguments[i]));
  }
  std::string calls =
      grammar_.Rule(Format("{} {} {}", Ebnf::Literal(form.before_name), grammar_.Rule(Ebnf::Either(choices)),
                           Ebnf::Literal(form.after_arguments)));
  if (!options_.single_call && !form.between.empty())
    calls = Format("{0} ({1} {0})*", calls, Ebnf::Literal(form.between));
  return Format("{} {}", calls, Ebnf::Literal(Format("{}{}", form.close, form.end_mark)));
}

}  // namespace ballast
