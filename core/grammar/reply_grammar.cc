#include "core/grammar/reply_grammar.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/grammar/call_grammar.h"
#include "core/grammar/constraint_grammar.h"

namespace ballast {
namespace {

int64_t ToolBytes(const Chat& chat) {
  int64_t bytes = 0;
  for (const std::string& tool : chat.tools) bytes += std::ssize(tool);
  return bytes;
}

// The text by which a call is known. A mark that is a plain word may be just that.
std::string TriggerOf(const CallForm& form) {
  const bool is_word = !form.mark.empty() && std::isalpha(static_cast<uint8_t>(form.mark.back())) != 0;
  return Format("{}{}", form.mark, is_word ? form.open : "");
}

// Of a message that is left open, the part that the answer goes on from.
std::string_view AnswerSoFar(const ChatFormat& format, const Chat& chat, ReplyOpening opening) {
  const ChatMessage& last = chat.messages.back();
  const bool open = chat.continue_final_message || (format.ollama && Lowercase(last.role) == "assistant");
  if (!open || opening == ReplyOpening::kInReasoning) return "";
  const std::string_view close = format.DialectFor(chat).reasoning->close;
  const std::string_view text = last.content;
  const size_t at = text.find(close);
  if (at == std::string_view::npos) return text;
  return text.substr(std::min(text.find_first_not_of(" \t\r\n", at + close.size()), text.size()));
}

class ReplyGrammarWriter {
 public:
  ReplyGrammarWriter(const Dialect& dialect, std::span<const OfferedTool> tools, CallGrammar::Options options,
                     jinja::Sandbox& box, std::function<void(int64_t)> charge)
      : dialect_(dialect),
        grammar_(std::move(charge)),
        calls_(grammar_, tools, options, box),
        // Bounded, since a model that is kept from what it would write may write spaces without end.
        space_(dialect.has_channels ? "" : grammar_.Rule(R"([ \t\r\n]{0,4})")) {}

  const std::string& space() const { return space_; }

  std::string Calls() { return CallsFrom(*dialect_.calls, 0); }

  std::string Answer(const Constraint& constraint, bool begun) {
    const bool headed = dialect_.has_channels && !begun;
    return Format("{} ({})", Ebnf::Literal(headed ? dialect_.reasoning->answer_open : ""),
                  AddConstraint(grammar_, constraint));
  }

  // Any answer, but whatever the parser would take for a call is held to the rules for one.
  std::string FreeAnswer(bool begun) {
    const std::string_view answer_open = dialect_.reasoning->answer_open;
    if (dialect_.has_channels)
      return begun ? Prose() : Format("{} {} | {}", Ebnf::Literal(answer_open), Prose(), Calls());

    std::map<std::string, const CallForm*> forms = {{TriggerOf(*dialect_.calls), dialect_.calls}};
    for (const CallForm* form : dialect_.read) {
      if (form != nullptr) forms.emplace(TriggerOf(*form), form);
    }
    std::string dispatch;
    std::vector<std::string> choices;
    std::vector<std::string_view> taken = {dialect_.reasoning->open};
    if (!answer_open.empty()) taken.push_back(answer_open);
    for (const auto& [trigger, form] : forms) {
      const std::string rest = grammar_.Rule(CallsFrom(*form, trigger.size()));
      choices.push_back(Format("{} {}", Ebnf::Literal(trigger), rest));
      taken.push_back(trigger.empty() ? std::string_view("{") : trigger);
      if (trigger.empty()) continue;
      dispatch += Format("({}, {}), ", Ebnf::Literal(trigger), rest);
      trigger_starts_ += trigger[0];
    }
    free_text_ = grammar_.Rule(Format("TagDispatch({}loop_after_dispatch=false)", dispatch));
    choices.push_back(TextUnlike(taken, true));
    if (forms.contains("")) {
      // An object is content if its first key is none of a call's.
      const std::vector<std::string_view> keys = {",",         R"("name")",       R"("id")",
                                                  R"("type")", R"("parameters")", R"("arguments")"};
      choices.push_back(Format(R"("{{" [ \t\r\n]* {})", TextUnlike(keys, true)));
    }
    const std::string answer = grammar_.Rule(Ebnf::Either(choices));
    return answer_open.empty() ? answer : Format("({} {})? {}", Ebnf::Literal(answer_open), space_, answer);
  }

  // `lead` is what may come before the reply's first part.
  std::string Finish(const std::string& answers, ReplyOpening opening, std::string_view lead) {
    const ReasoningForm& form = *dialect_.reasoning;
    const std::string answer = grammar_.Rule(answers);
    std::string root = Format("{} {}", lead, answer);
    if (opening != ReplyOpening::kAnswer) {
      const std::string reasoned =
          Format("{} {} {} {}", Prose(), Ebnf::Literal(Format("{}{}", form.close, form.after_close)), space_,
                 answer);
      root = opening == ReplyOpening::kInReasoning
                 ? reasoned
                 : Format("{} ({} {} | {})", lead, Ebnf::Literal(form.open), reasoned, answer);
    }
    return std::move(grammar_).Finish(root);
  }

 private:
  // Calls in that form, without their first few characters.
  std::string CallsFrom(const CallForm& form, size_t skipped) {
    return Format("{} {} {}", Ebnf::Literal(Format("{}{}", form.mark, form.open).substr(skipped)),
                  calls_.AfterOpening(form), space_);
  }

  // Any text that does not end the reasoning, or the message of a channel.
  std::string Prose() {
    return grammar_.Rule(Format(
        "TagDispatch(loop_after_dispatch=false, excludes=({}{}))", Ebnf::Literal(dialect_.reasoning->close),
        dialect_.has_channels ? R"(, "<|start|>", "<|channel|>", "<|message|>")" : ""));
  }

  // Free text that starts with none of these ASCII texts. The character by which it differs begins no
  // trigger, since the free text would not see that.
  std::string TextUnlike(const std::vector<std::string_view>& starts, bool first) {
    std::map<char, std::vector<std::string_view>> rests;
    for (const std::string_view start : starts) rests[start[0]].push_back(start.substr(1));
    std::string others = trigger_starts_ + (first ? " \t\r\n" : "");
    std::vector<std::string> choices = {Ebnf::Literal("")};
    for (const auto& [next, rest] : rests) {
      others += next;
      if (std::ranges::count(rest, "") == 0)
        choices.push_back(Format("{} {}", Ebnf::Literal({&next, 1}), TextUnlike(rest, false)));
    }
    std::string excluded;
    for (const char other : others) excluded += Format(R"(\u{:04x})", static_cast<int>(other));
    choices.push_back(Format("[^{}] {}", excluded, free_text_));
    return grammar_.Rule(Ebnf::Either(choices));
  }

  const Dialect& dialect_;
  Ebnf grammar_;
  CallGrammar calls_;
  const std::string space_;
  std::string trigger_starts_;
  std::string free_text_;
};

}  // namespace

bool NeedsGrammar(const Chat& chat, const std::optional<Constraint>& constraint,
                  std::pmr::memory_resource* heap) {
  if (constraint || chat.forced_tool) return true;
  jinja::Sandbox box(heap, ToolBytes(chat));
  return std::ranges::any_of(OfferedTools(chat, box), &OfferedTool::strict);
}

GrammarSource ReplyGrammar(const ChatFormat& format, const Chat& chat,
                           const std::optional<Constraint>& constraint, bool single_call,
                           ReplyOpening opening, MeteredResource& heap) {
  const auto charge = [&](int64_t bytes) { heap.Add(bytes); };
  jinja::Sandbox box(&heap, ToolBytes(chat));
  const std::pmr::vector<OfferedTool> tools = OfferedTools(chat, box);
  if (chat.forced_tool && tools.empty()) FailArgument("a tool is to be called, but no tool has a name");
  const std::string_view written = AnswerSoFar(format, chat, opening);
  const bool begun = opening == ReplyOpening::kAnswer &&
                     (chat.continue_final_message || format.DialectFor(chat).has_channels);

  const auto write = [&](bool holds_all) -> GrammarSource {
    ReplyGrammarWriter rules(format.DialectFor(chat), tools,
                             {.single_call = single_call, .holds_all = holds_all}, box, charge);
    if (chat.forced_tool) return {.ebnf = rules.Finish(rules.Calls(), opening, rules.space())};
    if (!constraint) {
      // The parser reads reasoning even where the template names none.
      const bool may_reason = opening == ReplyOpening::kAnswer && !begun;
      return {.ebnf = rules.Finish(rules.FreeAnswer(begun), may_reason ? ReplyOpening::kMayReason : opening,
                                   rules.space())};
    }
    std::string answers = rules.Answer(*constraint, begun);
    if (!tools.empty() && written.empty()) answers += " | " + rules.Calls();
    // A space before the answer would be a part of it.
    return {.ebnf = rules.Finish(answers, written.empty() ? opening : ReplyOpening::kAnswer, ""),
            .written = std::string(written)};
  };

  if (chat.forced_tool) {
    try {
      return write(true);
    } catch (const Error& error) {
      // The grammar may be too large. If the fault is a strict tool's, it is found again.
      if (error.code() != ErrorCode::kInvalidArgument) throw;
    }
  }
  return write(false);
}

}  // namespace ballast
