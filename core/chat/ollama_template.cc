#include "core/chat/ollama_template.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>

#include "core/base/utf8.h"
#include "core/chat/dialect.h"
#include "core/chat/gotemplate/renderer.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/ollama_values.h"

namespace ballast {
namespace {

using gotemplate::Node;
using gotemplate::Storage;
using gotemplate::Term;
using GoValue = gotemplate::Value;
using Nodes = std::span<const Node>;

template <typename Wanted>
bool AnyTerm(const Term& term, const Wanted& wanted) {
  return wanted(term) ||
         std::ranges::any_of(term.operands, [&](const Term& operand) { return AnyTerm(operand, wanted); });
}

// The first in the source.
template <typename Wanted>
const Node* FindNode(Nodes nodes, const Wanted& wanted) {
  for (const Node& node : nodes) {
    if (wanted(node)) return &node;
    for (const Nodes inner : {Nodes(node.body), Nodes(node.otherwise)}) {
      if (const Node* found = FindNode(inner, wanted)) return found;
    }
  }
  return nullptr;
}

// Ollama decides what a template takes by the fields that it names, of anything and in any case of letters.
bool NamesField(Nodes nodes, std::string_view lowercase) {
  const auto names = [&](const Term& term) {
    return term.kind != Term::Kind::kPipeline && std::ranges::count(term.fields, lowercase, Lowercase) > 0;
  };
  return FindNode(nodes, [&](const Node& node) { return AnyTerm(node.pipeline, names); }) != nullptr;
}

// As in .Thinking, but not $message.Thinking.
bool ReadsOfDot(const Node& node, std::string_view field) {
  return AnyTerm(node.pipeline, [&](const Term& term) {
    return term.kind == Term::Kind::kDot && std::ranges::count(term.fields, field) > 0;
  });
}

std::string_view WithoutLeadingSpace(std::string_view text) {
  constexpr std::array kWideSpaces = {0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000};
  while (!text.empty()) {
    const auto [code, size] = FirstChar(text);
    const bool space = code == ' ' || (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
                       std::ranges::count(kWideSpaces, code) > 0;
    if (!space) break;
    text.remove_prefix(size);
  }
  return text;
}

// The tags are the texts at the two ends of a list that reads .Thinking, in a loop over the messages.
void FindReasoningTags(Nodes nodes, bool in_messages, std::array<std::string_view, 2>& tags) {
  for (const Node& node : nodes) {
    const bool inside = node.kind == Node::Kind::kRange ? ReadsOfDot(node, "Messages") : in_messages;
    if (inside && ReadsOfDot(node, "Thinking")) {
      if (nodes.front().kind == Node::Kind::kText) tags[0] = Trimmed(nodes.front().text);
      if (nodes.back().kind == Node::Kind::kText) tags[1] = Trimmed(nodes.back().text);
    }
    FindReasoningTags(node.body, inside, tags);
    FindReasoningTags(node.otherwise, inside, tags);
  }
}

// A call's form shows in the first text that the template writes for one.
bool WritesKnownCalls(Nodes nodes, std::string_view source, const Dialect& dialect) {
  if (dialect.calls == nullptr) return false;
  if (!dialect.calls->is_object()) return true;  // Its marks are no other form's.
  const bool has_name_key = source.find(R"("name")") != std::string_view::npos;
  const Node* calls = FindNode(nodes, [](const Node& node) {
    return !node.body.empty() && AnyTerm(node.pipeline, [](const Term& term) {
      return !term.fields.empty() && term.fields.back() == "ToolCalls";
    });
  });
  if (calls == nullptr) return has_name_key;
  const Node* first = FindNode(calls->body, [](const Node& node) { return !Trimmed(node.text).empty(); });
  if (first == nullptr) return has_name_key;
  std::string_view tag = Trimmed(first->text.substr(0, first->text.find('{')));
  if (tag.starts_with("[TOOL_CALLS]")) return true;
  if (tag.size() > 1 && tag.ends_with('[')) tag = Trimmed(tag.substr(0, tag.size() - 1));
  const auto has_tag = [&](const CallForm* form) { return form != nullptr && form->mark == tag; };
  return has_name_key && (tag.empty() || std::ranges::any_of(dialect.read, has_tag));
}

// Drops all that follows the first action that reads .Response. Returns whether there is one.
bool CutAfterResponse(std::vector<Node>& nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = nodes[i];
    if (node.kind == Node::Kind::kAction && ReadsOfDot(node, "Response")) {
      const Term& last = node.pipeline.operands.back().operands.back();
      if (last.fields.empty() || last.fields.back() != "Response")
        FailFile("line {}: an action that goes on after .Response is not supported", node.line);
    } else if (CutAfterResponse(node.body)) {
      node.otherwise.clear();
    } else if (!CutAfterResponse(node.otherwise)) {
      continue;
    }
    nodes.resize(i + 1);
    return true;
  }
  return false;
}

std::string_view WithoutReasoning(std::string_view content) {
  constexpr std::string_view kOpening = "<think>";
  constexpr std::string_view kClosing = "</think>";
  const std::string_view text = WithoutLeadingSpace(content);
  if (!text.starts_with(kOpening)) return kOpening.starts_with(text) ? "" : content;
  const size_t end = text.find(kClosing);
  return end == std::string_view::npos ? "" : WithoutLeadingSpace(text.substr(end + kClosing.size()));
}

// A result that does not name its tool has the name of the call that it answers.
std::string_view ToolNameOf(const ChatMessage& result, const Chat& chat, jinja::Sandbox& box) {
  if (!result.name.empty() || result.tool_call_id.empty()) return result.name;
  for (const ChatMessage& message : chat.messages | std::views::reverse) {
    box.Spend(1 + message.tool_calls.size());
    const auto call = std::ranges::find(message.tool_calls, result.tool_call_id, &ToolCall::id);
    if (call != message.tool_calls.end()) return call->name;
  }
  return "";
}

template <typename Turns>
std::string_view JoinedContents(Turns&& turns, Storage& storage) {
  if (std::ranges::distance(turns) == 1) return turns.begin()->content;
  std::pmr::string text(&storage.box);
  for (std::string_view between; const OllamaTurn& turn : turns) {
    text.append(between).append(turn.content);
    between = "\n\n";
  }
  return storage.Text(text).text;
}

// Neighbours of one role become one message, but for the results of tools.
std::pmr::vector<OllamaTurn> Collated(std::span<const OllamaTurn> turns, Storage& storage) {
  std::pmr::vector<OllamaTurn> collated(&storage.box);
  while (!turns.empty()) {
    size_t count = 1;
    while (count < turns.size() && turns[count].role == turns[0].role && turns[0].role != "tool") ++count;
    collated.emplace_back(turns[0]).content = JoinedContents(turns.first(count), storage);
    turns = turns.subspan(count);
  }
  return collated;
}

struct Thinking {
  std::optional<bool> on;
  std::string_view level;
};

Thinking ThinkingOf(const Chat& chat, bool reasons, jinja::Sandbox& box) {
  constexpr auto kEfforts = std::to_array<std::string_view>({"none", "low", "medium", "high", "max"});
  std::optional<bool> on;
  std::string_view effort = chat.reasoning_effort;
  // With a switch beside it, the effort is only for templates that have that level.
  if (chat.reasoning && (!reasons || std::ranges::count(kEfforts, effort) == 0)) effort = "";
  const jinja::Value given =
      jinja::FromJson(chat.variables.empty() ? "{}" : std::string_view(chat.variables), box);
  if (!given.is_mapping()) FailArgument("chat_template_kwargs must be a JSON object");
  for (size_t i = 0; i < given.items().size(); i += 2) {
    const std::string_view name = given.items()[i].text;
    const jinja::Value& value = given.items()[i + 1];
    if (name == "enable_thinking" && value.kind == jinja::Value::Kind::kBool) {
      on = value.truthy();
    } else if (name == "reasoning_effort" && value.is_text()) {
      effort = value.text;
    } else {
      FailArgument(
          "chat_template_kwargs has {}, but a template of Ollama's takes only enable_thinking, which is "
          "true or false, and reasoning_effort",
          Quoted(name));
    }
  }
  const auto* level = std::ranges::find(kEfforts, effort.empty() ? "medium" : effort);
  if (level == kEfforts.end())
    FailArgument("reasoning_effort is {}, but it must be one of {}", Quoted(effort), Joined(kEfforts));
  if (!effort.empty()) {
    if (on == (effort == "none")) FailArgument("reasoning_effort and enable_thinking disagree");
    on = effort != "none";
  }
  if (!reasons && on.value_or(false))
    FailArgument("the model's chat template has no place for reasoning; leave that out");
  if (reasons && !on) on = chat.reasoning.value_or(true);
  if (!on && chat.reasoning == false) on = false;
  return {on, on.value_or(false) ? *level : ""};
}

class OllamaRun {
 public:
  OllamaRun(std::string_view source, const Thinking& thinking, Storage& storage, std::pmr::string& out)
      : nodes_(gotemplate::Parse(source)), thinking_(thinking), storage_(storage), out_(out) {}

  void WriteAll(std::string_view system, const GoValue& messages, const GoValue& tools) {
    Write(system, "", {GoValue::Text("Messages"), messages, GoValue::Text("Tools"), tools});
  }

  // The last exchange ends where its reply is to go on.
  void WriteExchanges(std::span<const OllamaTurn> turns) {
    if (!NamesField(nodes_, "response")) nodes_.push_back(gotemplate::Parse("{{ .Response }}")[0]);
    std::string_view system;
    std::string_view prompt;
    std::string_view response;
    const auto write = [&] {
      Write(system, response, {GoValue::Text("Prompt"), GoValue::Text(prompt)});
      system = prompt = response = "";
    };
    for (const OllamaTurn& turn : turns) {
      if (turn.role == "system") {
        if (!prompt.empty() || !response.empty()) write();
        system = turn.content;
      } else if (turn.role == "user") {
        if (!response.empty()) write();
        prompt = turn.content;
      } else if (turn.role == "assistant") {
        response = turn.content;
      }
    }
    CutAfterResponse(nodes_);
    write();
  }

 private:
  void Write(std::string_view system, std::string_view response, std::initializer_list<GoValue> more) {
    gotemplate::Values pairs(more, &storage_.box);
    const auto set = [&](std::string_view name, const GoValue& value) {
      pairs.insert(pairs.end(), {GoValue::Text(name), value});
    };
    set("System", GoValue::Text(system));
    set("Response", GoValue::Text(response));
    set("Think", GoValue::Bool(thinking_.on.value_or(false)));
    set("ThinkLevel", GoValue::Text(thinking_.level));
    set("IsThinkSet", GoValue::Bool(thinking_.on.has_value()));
    Storage own(storage_.box);
    try {
      gotemplate::Render(nodes_, own.Map(pairs), own, out_);
    } catch (const Error& error) {
      Fail(error.code(), "the model's chat template, {}", error.what());
    }
  }

  std::vector<Node> nodes_;
  const Thinking thinking_;
  Storage& storage_;
  std::pmr::string& out_;
};

}  // namespace

OllamaTemplate OllamaTemplate::Inspect(std::string_view source) {
  std::vector<Node> nodes = gotemplate::Parse(source);
  std::array<std::string_view, 2> tags;
  FindReasoningTags(nodes, false, tags);
  const Dialect dialect = Dialect::Of(source);
  OllamaTemplate form{.takes_messages = NamesField(nodes, "messages"),
                      .calls_are_read = WritesKnownCalls(nodes, source, dialect),
                      .reasons = !tags[0].empty() && !tags[1].empty()};
  form.takes_tools = form.takes_messages && NamesField(nodes, "tools");
  form.reasoning_is_read = !form.reasons || tags[0].ends_with(dialect.reasoning->open);
  if (!form.takes_messages) CutAfterResponse(nodes);
  return form;
}

void OllamaTemplate::Render(std::string_view source, const Chat& chat,
                            std::span<const ChatMessage* const> messages, jinja::Sandbox& box,
                            std::pmr::string& out) const {
  if (!chat.tools.empty() && !takes_tools)
    FailArgument("the model's chat template has no place for tools; leave that out");
  if (!chat.tools.empty() && !calls_are_read)
    FailArgument(
        "the model's chat template writes tool calls in a form that is not supported; leave out tools");
  if (!chat.documents.empty())
    FailArgument("the model's chat template has no place for documents; leave that out");
  if (!chat.add_generation_prompt && !chat.continue_final_message &&
      Lowercase(messages.back()->role) != "assistant")
    FailArgument("a template of Ollama's always opens the reply; leave out add_generation_prompt");

  Storage storage(box);
  std::pmr::vector<OllamaTurn> turns(&box);
  for (const ChatMessage* message : messages) {
    if (message->role.empty()) FailArgument("a message has no role");
    const std::string_view role = storage.Text(Lowercase(message->role)).text;
    turns.push_back({role, message->content, role == "tool" ? ToolNameOf(*message, chat, box) : "", message});
  }
  bool is_old = false;
  for (OllamaTurn& turn : turns | std::views::reverse) {
    if (is_old && turn.role == "assistant") turn.content = WithoutReasoning(turn.content);
    if (drops_old_reasoning && turn.role == "user") is_old = true;
  }

  OllamaRun run(source, ThinkingOf(chat, reasons, box), storage, out);
  if (takes_messages) {
    const auto is_system = [](const OllamaTurn& turn) { return turn.role == "system"; };
    run.WriteAll(JoinedContents(turns | std::views::filter(is_system), storage),
                 OllamaMessages(Collated(turns, storage), storage), OllamaTools(chat.tools, storage));
  } else {
    run.WriteExchanges(Collated(turns, storage));
  }
  if (const size_t valid = ValidUtf8Prefix(out); valid != out.size())
    FailArgument("the chat's prompt is not valid UTF-8, at byte {}", valid);
}

}  // namespace ballast
