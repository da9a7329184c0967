#include "core/chat/template_messages.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "core/base/utf8.h"
#include "core/chat/call_id.h"
#include "core/chat/jinja/printing.h"

namespace ballast {
namespace {

using jinja::Sandbox;
using jinja::Value;
using MessageSpan = std::span<const ChatMessage* const>;

constexpr std::string_view kResultOpen = "<tool_response>";
constexpr std::string_view kResultClose = "</tool_response>";

// It leaves out the members that are undefined.
Value DictOf(std::initializer_list<std::pair<std::string_view, Value>> members, Sandbox& box) {
  Value::Items pairs(&box);
  for (const auto& [key, value] : members) {
    if (value.defined()) pairs.insert(pairs.end(), {Value::Literal(key), value});
  }
  return box.Container(Value::Kind::kDict, std::move(pairs));
}

Value TextIfAny(const std::string& text) { return text.empty() ? Value() : MessageText(text); }

// What a template asks of its messages, as far as its source shows.
struct TemplateHabits {
  TemplateHabits(std::string_view source, const Dialect& dialect) {
    const auto has = [&](std::string_view text) { return source.find(text) != std::string_view::npos; };
    const auto reads = [&](std::string_view key) {
      return has(Format(".{}", key)) || has(Format("'{}'", key)) || has(Format("\"{}\"", key));
    };
    const CallForm* form = dialect.calls;
    reads_names = reads("name");
    reads_thinking = reads("thinking");
    reads_reasoning = reads("reasoning");
    reasoning_in_content = dialect.reasoning->open == "[THINK]" && !reads_reasoning;
    short_ids = has("[TOOL_CALLS]");
    one_call = form != nullptr && form->between.empty() && (has("tool_calls[0]") || has("tool_calls'][0]"));
    calls_in_content = form != nullptr && !form->mark.empty() && !has("tool_calls") &&
                       (form->syntax == ArgumentSyntax::kJson || form->syntax == ArgumentSyntax::kPython);
    drops_reasoning = !reads_reasoning && !reads_thinking && !has("reasoning_content");
    unmarked_results = calls_in_content && form->mark == "<tool_call>" && !has(kResultOpen);
  }

  bool reads_names;
  bool reads_thinking;
  bool reads_reasoning;
  bool reasoning_in_content;  // Mistral's have it as a part of the content.
  bool short_ids;
  bool one_call;
  bool calls_in_content;  // It names a form for calls but leaves them out, so the model would never see one
                          // again.
  bool drops_reasoning;
  bool unmarked_results;  // SmolLM3 takes such a result for the user's words, and calls again.
};

class MessageList {
 public:
  MessageList(std::string_view source, const Dialect& dialect, Sandbox& box)
      : dialect_(dialect), habits_(source, dialect), box_(box), items_(&box) {}

  // Adds the first message, with the results that follow it if it has calls. Returns the rest.
  MessageSpan AddFirst(MessageSpan messages) {
    const ChatMessage& message = *messages[0];
    size_t count = 1;
    while (!message.tool_calls.empty() && count < messages.size() && messages[count]->role == "tool") ++count;
    if (message.tool_calls.empty()) {
      AddMessage(message, {}, nullptr);
    } else {
      AddExchange(message, messages.subspan(1, count - 1));
    }
    return messages.subspan(count);
  }

  Value Finish() && { return box_.List(std::move(items_)); }

 private:
  struct Call {
    Value id;
    Value name;
    Value arguments;
  };

  // One that is missing is made from its place in the chat.
  Value IdOf(const std::string& id, size_t index) {
    if (id.empty()) return box_.Text(CallIdFrom(Digest().WithNumbers(items_.size(), index)));
    const bool is_short =
        id.size() == 9 && std::ranges::all_of(id, [](uint8_t c) { return std::isalnum(c); });
    return habits_.short_ids && !is_short ? box_.Text(CallIdFrom(Digest().With(id))) : MessageText(id);
  }

  // For each result, the index of its call, or the number of calls if it has none. Where an id is missing, a
  // result answers the first call that is left.
  std::pmr::vector<size_t> MatchResults(std::span<const ToolCall> calls, MessageSpan results) {
    std::pmr::multimap<std::string_view, size_t> by_id(&box_);
    for (size_t i = 0; i < calls.size(); ++i) by_id.emplace(calls[i].id, i);
    std::pmr::vector<size_t> matches(results.size(), calls.size(), &box_);
    std::pmr::vector<bool> answered(calls.size(), false, &box_);
    for (size_t i = 0; i < results.size(); ++i) {
      const auto found = by_id.lower_bound(results[i]->tool_call_id);
      if (found == by_id.end() || found->first != results[i]->tool_call_id) continue;
      matches[i] = found->second;
      answered[found->second] = true;
      by_id.erase(found);
    }
    size_t next = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      while (next < calls.size() && answered[next]) ++next;
      if (matches[i] != calls.size() || next == calls.size()) continue;
      if (results[i]->tool_call_id.empty() || calls[next].id.empty()) matches[i] = next++;
    }
    return matches;
  }

  void AddExchange(const ChatMessage& message, MessageSpan results) {
    std::pmr::vector<Call> calls(&box_);
    for (const ToolCall& call : message.tool_calls)
      calls.push_back(
          {IdOf(call.id, calls.size()), MessageText(call.name), CallArguments(call.arguments, box_)});
    const std::pmr::vector<size_t> matches = MatchResults(message.tool_calls, results);
    const auto add_result = [&](size_t index) {
      AddMessage(*results[index], {}, matches[index] < calls.size() ? &calls[matches[index]] : nullptr);
    };
    if (!habits_.one_call) {
      AddMessage(message, calls, nullptr);
      for (size_t i = 0; i < results.size(); ++i) add_result(i);
      return;
    }

    // Each call becomes a message, and its result follows it.
    std::pmr::multimap<size_t, size_t> by_call(&box_);
    for (size_t i = 0; i < results.size(); ++i) by_call.emplace(std::min(matches[i], calls.size() - 1), i);
    static const ChatMessage kFurther{.role = "assistant"};
    auto result = by_call.begin();
    for (size_t i = 0; i < calls.size(); ++i) {
      AddMessage(i == 0 ? message : kFurther, std::span(calls).subspan(i, 1), nullptr);
      for (; result != by_call.end() && result->first == i; ++result) add_result(result->second);
    }
  }

  void AddMessage(const ChatMessage& message, std::span<const Call> calls, const Call* answered) {
    if (message.role.empty()) FailArgument("a message has no role");
    Value content = MessageText(message.content);
    Value reasoning = TextIfAny(message.reasoning);
    if (reasoning.defined() && habits_.reasoning_in_content)
      content =
          Concatenated({dialect_.reasoning->open, reasoning.text, dialect_.reasoning->close, content.text});
    // Harmony's template has one place for both before a call.
    if (dialect_.has_channels && !calls.empty() && reasoning.defined() && content.truthy())
      reasoning = Concatenated({reasoning.text, "\n\n", std::exchange(content, Value::Literal("")).text});
    if (habits_.calls_in_content && !calls.empty()) {
      content = Concatenated({content.text, content.truthy() ? "\n" : "", Written(calls)});
      // A model that sees itself call without reasoning leaves its next answer inside the reasoning.
      if (reasoning.defined() && habits_.drops_reasoning && !habits_.reasoning_in_content) {
        const ReasoningForm& form = *dialect_.reasoning;
        content = Concatenated({form.open, "\n", reasoning.text, "\n", form.close, "\n", content.text});
      }
    }
    if (message.role == "tool" && habits_.unmarked_results && !content.text.starts_with(kResultOpen))
      content = Concatenated({kResultOpen, "\n", content.text, "\n", kResultClose});

    Value name = TextIfAny(message.name);
    if (!name.defined() && answered != nullptr && habits_.reads_names) name = answered->name;
    const bool needs_id = !message.tool_call_id.empty() || (message.role == "tool" && habits_.short_ids);
    const Value id = answered != nullptr ? answered->id : needs_id ? IdOf(message.tool_call_id, 0) : Value();
    items_.push_back(DictOf({{"role", MessageText(message.role)},
                             {"content", content},
                             {"name", name},
                             {"reasoning_content", reasoning},
                             {"reasoning", habits_.reads_reasoning ? reasoning : Value()},
                             {"thinking", habits_.reads_thinking ? reasoning : Value()},
                             {"tool_call_id", id},
                             {"tool_calls", Listed(calls)}},
                            box_));
  }

  Value Listed(std::span<const Call> calls) {
    if (calls.empty()) return {};
    Value::Items items(&box_);
    for (const Call& call : calls) {
      const Value function = DictOf({{"name", call.name}, {"arguments", call.arguments}}, box_);
      items.push_back(
          DictOf({{"id", call.id}, {"type", Value::Literal("function")}, {"function", function}}, box_));
    }
    return box_.List(std::move(items));
  }

  // As the model writes them.
  std::pmr::string Written(std::span<const Call> calls) {
    const CallForm& form = *dialect_.calls;
    std::pmr::string text(form.mark, &box_);
    text += form.open;
    for (const Call& call : calls) {
      if (&call != calls.data()) text += form.between;
      text.append(form.before_name).append(call.name.text).append(form.after_name);
      if (!form.after_id.empty()) text.append(call.id.text).append(form.after_id);
      if (form.syntax == ArgumentSyntax::kPython) {
        WriteKeywords(call.arguments.items(), text);
      } else {
        text += jinja::ToJson(call.arguments, {}, box_).text;
      }
      text += form.after_arguments;
    }
    text.append(form.close).append(form.end_mark);
    return text;
  }

  void WriteKeywords(std::span<const Value> pairs, std::pmr::string& text) {
    text += '(';
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Value& value = pairs[i + 1];
      const bool is_word = value.is_none() || value.kind == Value::Kind::kBool;
      text.append(i == 0 ? "" : ", ").append(pairs[i].text).append("=");
      text += (is_word ? jinja::ToText(value, box_) : jinja::ToJson(value, {}, box_)).text;
    }
    text += ')';
  }

  Value Concatenated(std::initializer_list<std::string_view> parts) {
    std::pmr::string text(&box_);
    for (const std::string_view part : parts) text += part;
    return box_.Text(std::move(text));
  }

  const Dialect& dialect_;
  const TemplateHabits habits_;
  Sandbox& box_;
  Value::Items items_;
};

}  // namespace

Value MessageText(const std::string& text) {
  if (const size_t valid = ValidUtf8Prefix(text); valid != text.size())
    FailArgument("a message is not valid UTF-8, at byte {}", valid);
  return Value::Literal(text);
}

Value CallArguments(const std::string& arguments, Sandbox& box) {
  const Value parsed = jinja::FromJson(arguments, box);
  // Some clients encode them twice.
  Value object = parsed.is_text() ? jinja::FromJson(parsed.text, box) : parsed;
  if (object.is_mapping()) return object;
  if (parsed.is_none() || Trimmed(arguments).empty()) return DictOf({}, box);
  return DictOf({{"arguments", parsed.defined() ? parsed : MessageText(arguments)}}, box);
}

Value TemplateMessages(MessageSpan messages, std::string_view source, const Dialect& dialect, Sandbox& box) {
  MessageList list(source, dialect, box);
  while (!messages.empty()) messages = list.AddFirst(messages);
  return std::move(list).Finish();
}

}  // namespace ballast
