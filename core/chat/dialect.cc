#include "core/chat/dialect.h"

#include <algorithm>

#include "core/base/format.h"

namespace ballast {
namespace {

constexpr std::string_view kNameKey = R"({"name": ")";
constexpr std::string_view kArgumentsKey = R"(", "arguments": )";

constexpr CallForm kTaggedCalls = {.mark = "<tool_call>",
                                   .open = "\n",
                                   .before_name = kNameKey,
                                   .after_name = kArgumentsKey,
                                   .after_arguments = "}",
                                   .between = "\n</tool_call>\n<tool_call>\n",
                                   .close = "\n",
                                   .end_mark = "</tool_call>"};

constexpr CallForm kXmlCalls = {.syntax = ArgumentSyntax::kXml,
                                .mark = "<tool_call>",
                                .open = "\n",
                                .before_name = "<function=",
                                .after_name = ">\n",
                                .after_arguments = "</function>",
                                .between = "\n</tool_call>\n<tool_call>\n",
                                .close = "\n",
                                .end_mark = "</tool_call>"};

constexpr CallForm JsonListAfter(std::string_view mark, std::string_view end_mark = "") {
  return {.mark = mark,
          .open = "[",
          .before_name = kNameKey,
          .after_name = kArgumentsKey,
          .after_arguments = "}",
          .between = ", ",
          .close = "]",
          .end_mark = end_mark};
}

constexpr CallForm kMistralListCalls = JsonListAfter("[TOOL_CALLS]");
constexpr CallForm kGraniteCalls = JsonListAfter("<|tool_call|>");
constexpr CallForm kPhiCalls = JsonListAfter("<|tool_call|>", "<|/tool_call|>");
constexpr CallForm kFunctoolsCalls = JsonListAfter("functools");

constexpr CallForm kMistralCalls = {
    .mark = "[TOOL_CALLS]", .after_name = "[ARGS]", .between = "[TOOL_CALLS]"};

constexpr CallForm kMistralIdCalls = {
    .mark = "[TOOL_CALLS]", .after_name = "[CALL_ID]", .after_id = "[ARGS]", .between = "[TOOL_CALLS]"};

constexpr CallForm BareJsonAfter(std::string_view mark) {
  return {
      .mark = mark, .before_name = kNameKey, .after_name = R"(", "parameters": )", .after_arguments = "}"};
}

constexpr CallForm kBareCalls = BareJsonAfter("");
constexpr CallForm kPythonTagCalls = BareJsonAfter("<|python_tag|>");

constexpr CallForm kGemmaCalls = {.syntax = ArgumentSyntax::kGemma,
                                  .mark = "<|tool_call>",
                                  .before_name = "call:",
                                  .between = "<tool_call|><|tool_call>",
                                  .end_mark = "<tool_call|>"};

constexpr CallForm kPythonCalls = {.syntax = ArgumentSyntax::kPython,
                                   .mark = "<|tool_call_start|>",
                                   .open = "[",
                                   .between = ", ",
                                   .close = "]",
                                   .end_mark = "<|tool_call_end|>"};

constexpr CallForm kHarmonyCalls = {.mark = "<|channel|>commentary to=",
                                    .before_name = "functions.",
                                    .after_name = " <|constrain|>json<|message|>"};

constexpr ReasoningForm kThinkTags = {.open = "<think>", .close = "</think>"};
constexpr ReasoningForm kMistralThinking = {.open = "[THINK]", .close = "[/THINK]"};
constexpr ReasoningForm kGemmaThinking = {.open = "<|channel>thought", .close = "<channel|>"};
constexpr ReasoningForm kGraniteTags = {
    .open = "<think>", .close = "</think>", .answer_open = "<response>", .answer_close = "</response>"};
constexpr ReasoningForm kGranitePhrases = {.open = "Here is my thought process:",
                                           .close = "Here is my response:"};
constexpr ReasoningForm kHarmonyAnalysis = {.open = "<|channel|>analysis<|message|>",
                                            .close = "<|end|>",
                                            .after_close = "<|start|>assistant",
                                            .answer_open = "<|channel|>final<|message|>"};

// Texts that a template's source must all have.
using Signs = std::array<std::string_view, 3>;

struct DialectRow {
  Signs signs;
  Dialect dialect;
};

constexpr Dialect kTaggedDialect = {.name = "JSON in tags", .calls = &kTaggedCalls, .read = {&kTaggedCalls}};

constexpr Dialect kLfmDialect = {
    .name = "LFM2", .calls = &kPythonCalls, .read = {&kPythonCalls, &kTaggedCalls, &kBareCalls}};

// Also for a template that shows the model its tools and no way to call them.
constexpr Dialect kBareDialect = {.name = "bare JSON",
                                  .calls = &kBareCalls,
                                  .read = {&kBareCalls, &kPythonTagCalls, &kTaggedCalls, &kMistralCalls},
                                  .end_tokens = {"<|eom_id|>"}};

// The first that fits is taken.
constexpr auto kDialectRows = std::to_array<DialectRow>({
    {{"<|channel|>", "<|message|>", "<|start|>assistant"},
     {.name = "Harmony",
      .calls = &kHarmonyCalls,
      .read = {&kHarmonyCalls},
      .end_tokens = {"<|call|>", "<|return|>"},
      .has_channels = true}},
    {{"<|tool_call>", "call:"},
     {.name = "Gemma 4",
      .calls = &kGemmaCalls,
      .read = {&kGemmaCalls},
      .end_tokens = {"<|tool_response>", "<turn|>"}}},
    {{"<tool_call>", "<function=", "<parameter="},
     {.name = "Qwen's XML", .calls = &kXmlCalls, .read = {&kXmlCalls}}},
    {{"[TOOL_CALLS]", "[CALL_ID]"},
     {.name = "Mistral with ids", .calls = &kMistralIdCalls, .read = {&kMistralIdCalls, &kTaggedCalls}}},
    {{"[TOOL_CALLS]", "[ARGS]"},
     {.name = "Mistral", .calls = &kMistralCalls, .read = {&kMistralCalls, &kTaggedCalls}}},
    {{"[TOOL_CALLS]"},
     {.name = "Mistral's list", .calls = &kMistralListCalls, .read = {&kMistralCalls, &kTaggedCalls}}},
    {{"<|tool|>", "<|/tool|>"},
     {.name = "Phi-4",
      .calls = &kPhiCalls,
      .read = {&kPhiCalls, &kFunctoolsCalls, &kBareCalls},
      .tools_in_system_message = true}},
    {{"functools["}, {.name = "functools", .calls = &kFunctoolsCalls, .read = {&kFunctoolsCalls}}},
    {{"<|tool_call|>"},
     {.name = "Granite 3", .calls = &kGraniteCalls, .read = {&kGraniteCalls, &kTaggedCalls, &kBareCalls}}},
    {{"<|tool_call_start|>"}, kLfmDialect},
    // These have the same tag around other forms.
    {{"<tool_call>", "<arg_key>"}, {}},
    {{"<tool_call>", "<invoke "}, {}},
    {{"<tool_call>", "<tool_calls>"}, {}},
    {{"<tool_call>"}, kTaggedDialect},
    {{"List of tools: "}, kLfmDialect},
});

struct ReasoningRow {
  Signs signs;
  const ReasoningForm* form;
};

constexpr auto kReasoningRows = std::to_array<ReasoningRow>({
    {{"<|channel>"}, &kGemmaThinking},
    {{"[THINK]"}, &kMistralThinking},
    {{"<think>", "<response>"}, &kGraniteTags},
    {{"Here is my thought process:"}, &kGranitePhrases},
    {{"think>"}, &kThinkTags},
});

bool Holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Whether a template that has none of the table's marks writes earlier calls in some other way than as a bare
// JSON object. A way of its own shows as a tag about tools or functions.
bool WritesOtherCalls(std::string_view source) {
  if (!Holds(source, "tool_calls")) return false;
  if (!Holds(source, R"("name":)") && !Holds(source, R"(\"name\":)") && !Holds(source, "function | tojson") &&
      !Holds(source, "function|tojson"))
    return Holds(source, "name");  // Without that it writes no call at all.
  constexpr size_t kLongestTag = 32;
  for (size_t at = source.find('<'); at != std::string_view::npos; at = source.find('<', at + 1)) {
    const std::string_view near = source.substr(at, kLongestTag);
    const std::string tag = Lowercase(near.substr(0, near.find_first_of("> \n")));
    const auto in_tag = [&](std::string_view word) { return Holds(tag, word); };
    if (std::ranges::any_of(std::array{"call", "function", "action", "invoke", "tools_prefix"}, in_tag))
      return true;
  }
  return false;
}

}  // namespace

Dialect Dialect::Of(std::string_view source) {
  const auto fits = [&](const auto& row) {
    return std::ranges::all_of(row.signs, [&](std::string_view sign) { return Holds(source, sign); });
  };
  const auto* row = std::ranges::find_if(kDialectRows, fits);
  Dialect dialect = row != kDialectRows.end()  ? row->dialect
                    : WritesOtherCalls(source) ? Dialect()
                                               : kBareDialect;
  const auto* marks = std::ranges::find_if(kReasoningRows, fits);
  dialect.reasons = dialect.has_channels || marks != kReasoningRows.end();
  dialect.reasoning = dialect.has_channels ? &kHarmonyAnalysis : dialect.reasons ? marks->form : &kThinkTags;
  return dialect;
}

bool Dialect::IsMark(std::string_view token) const {
  if (token.size() < 3 || !Holds("<[", token.substr(0, 1)) || !Holds(">]", token.substr(token.size() - 1)))
    return false;
  const auto any_holds = [&](std::initializer_list<std::string_view> texts) {
    return std::ranges::any_of(texts, [&](std::string_view text) { return Holds(text, token); });
  };
  const auto form_holds = [&](const CallForm* form) {
    return form != nullptr && any_holds({form->mark, form->after_name, form->after_id, form->end_mark,
                                         form->syntax == ArgumentSyntax::kGemma ? kGemmaQuote : ""});
  };
  return std::ranges::any_of(read, form_holds) ||
         any_holds({reasoning->open, reasoning->close, reasoning->after_close, reasoning->answer_open,
                    reasoning->answer_close});
}

ReplyOpening Dialect::OpeningAfter(std::string_view prompt) const {
  const std::string_view text = Trimmed(prompt);
  if (text.ends_with(reasoning->open)) return ReplyOpening::kInReasoning;
  const bool closed = text.ends_with(has_channels ? reasoning->answer_open : reasoning->close);
  return reasons && !closed ? ReplyOpening::kMayReason : ReplyOpening::kAnswer;
}

}  // namespace ballast
