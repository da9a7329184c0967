#include "core/grammar/call_grammar.h"

#include "core/chat/jinja/printing.h"
#include "core/grammar/constraint_grammar.h"

namespace ballast {
namespace {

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
  std::string any;
  for (const OfferedTool& tool : tools_) {
    options.subject = Format("the schema of strict tool {}", Quoted(tool.name.text));
    options.lenient = !tool.strict;
    if (!tool.strict && !options_.holds_all) {
      if (any.empty()) any = grammar_.Rule(AddSchema(grammar_, "{}", options));
      rules.push_back(any);
      continue;
    }
    const jinja::Value schema = tool.parameters.defined() && !tool.parameters.is_none()
                                    ? jinja::ToJson(tool.parameters, {}, box_)
                                    : jinja::Value::Literal(R"({"additionalProperties": false})");
    rules.push_back(grammar_.Rule(AddSchema(grammar_, schema.text, options)));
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
