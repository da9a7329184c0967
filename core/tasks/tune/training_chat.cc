#include "core/tasks/tune/training_chat.h"

#include <algorithm>
#include <array>

#include "core/chat/chat_json.h"

namespace ballast {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

size_t SharedBytes(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

void CheckRole(const Field& role) {
  constexpr auto kRoles =
      std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});
  if (std::ranges::count(kRoles, role.String()) == 0)
    role.Refuse(Format("but it must be one of {}", Joined(kRoles)));
}

// A server takes back whatever a model has written, but that is not all fit to be learned.
void CheckCalls(const Field& in, const ChatMessage& message) {
  for (size_t i = 0; i < message.tool_calls.size(); ++i) {
    const std::string_view arguments = Trimmed(message.tool_calls[i].arguments);
    if (!arguments.empty() && !(arguments.starts_with('{') && Json::accept(arguments)))
      in["tool_calls"].At(i)["function"]["arguments"].Refuse("but it must be a JSON object");
  }
}

Chat ReadExample(std::string_view line, MeteredResource& heap) {
  const JsonCost cost = MeasureJson(line, "the line");
  heap.Add(cost.parsing + 3 * cost.kept);  // A reply is found with two copies of the chat.
  // A template shows the members of tools and arguments in their order, which this keeps.
  const Json document = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) FailArgument("the line has Infinity, which is not JSON");
  const Field in(document);
  for (size_t i = 0; i < in["messages"].Size(); ++i) CheckRole(in["messages"].At(i)["role"]);
  Chat chat{.messages = ReadMessages(in["messages"]), .add_generation_prompt = false};
  for (size_t i = 0; i < chat.messages.size(); ++i) CheckCalls(in["messages"].At(i), chat.messages[i]);
  for (size_t i = 0; i < in["tools"].Size(); ++i) chat.tools.push_back(ReadTool(in["tools"].At(i)));
  if (std::ranges::count(chat.messages, "assistant", &ChatMessage::role) == 0)
    FailArgument("no message is the assistant's, so there is nothing to learn");
  return chat;
}

std::string_view AnswerIn(std::string_view content) {
  constexpr std::string_view kClosing = "</think>";
  const size_t reasoning = content.rfind(kClosing);
  return Trimmed(content.substr(reasoning == kAbsent ? 0 : reasoning + kClosing.size()));
}

}  // namespace

TrainingChat::TrainingChat(std::string_view line, const ChatFormat& format, MeteredResource& heap)
    : format_(format), heap_(heap), chat_(ReadExample(line, heap)), text_(format.Render(chat_, &heap)) {}

// The text changes where the message does. A search could find the same words in another message.
std::optional<size_t> TrainingChat::PlaceOf(size_t index, Chat chat, std::string_view text) const {
  ChatMessage& message = chat.messages[index];
  (message.tool_calls.empty() ? message.content : message.tool_calls[0].name) += "_changed";
  const std::pmr::string changed = format_.Render(chat, &heap_);
  return changed == text ? std::nullopt : std::optional(SharedBytes(text, changed));
}

// A later message may change much of what is before it: where the system prompt or the tools stand, or
// whether a call keeps its reasoning. So only what follows the previous message is compared.
size_t TrainingChat::AnchorFor(size_t index, const Chat& chat, std::string_view text) const {
  return PlaceOf(index - 1, chat, text).value_or(0);
}

std::pmr::string TrainingChat::RenderFromAnchor(size_t index, size_t count,
                                                bool add_generation_prompt) const {
  const std::span messages = std::span(chat_.messages).first(count);
  const Chat start{.messages = {messages.begin(), messages.end()},
                   .tools = chat_.tools,
                   .add_generation_prompt = add_generation_prompt};
  std::pmr::string text = format_.Render(start, &heap_);
  text.erase(0, AnchorFor(index, start, text));
  return text;
}

std::string_view TrainingChat::AfterReasoning(std::string_view reply) const {
  const ReasoningForm& form = *format_.DialectFor(chat_).reasoning;
  if (const size_t at = reply.find(form.close); at != kAbsent) reply.remove_prefix(at + form.close.size());
  if (reply.starts_with(form.after_close)) reply.remove_prefix(form.after_close.size());
  return Trimmed(reply);
}

TrainingChat::Reply TrainingChat::FindReply(size_t index) const {
  const ChatMessage& message = chat_.messages[index];
  std::optional<size_t> call;
  if (!message.tool_calls.empty()) {
    call = PlaceOf(index, chat_, text_);
    if (!call) FailArgument("the chat template leaves out the tool calls in message {}", index + 1);
  }

  const std::pmr::string prompt = RenderFromAnchor(index, index, /*add_generation_prompt=*/true);
  const std::pmr::string through = RenderFromAnchor(index, index + 1, /*add_generation_prompt=*/false);
  const size_t anchor = AnchorFor(index, chat_, text_);
  const size_t begin = anchor + SharedBytes(text().substr(anchor), prompt);
  if (text().substr(anchor).starts_with(through)) return {begin, anchor + through.size()};

  // Some templates write earlier replies otherwise than the last: without their reasoning, for one.
  if (call) {
    const std::string_view kept =
        AfterReasoning(std::string_view(through).substr(SharedBytes(through, prompt)));
    const size_t found = text_.rfind(kept, *call);
    if (found != kAbsent && found + kept.size() > *call) return {std::min(begin, found), found + kept.size()};
  } else {
    const std::string_view kept = AnswerIn(message.content);
    const size_t found = text_.find(kept, begin);
    if (found != kAbsent) return {begin, found + kept.size(), /*before_end_token=*/true};
  }
  FailArgument("the chat template leaves out or rewrites the reply in message {}; end a line at that message",
               index + 1);
}

}  // namespace ballast
