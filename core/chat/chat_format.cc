#include "core/chat/chat_format.h"

#include <algorithm>
#include <array>

#include "core/base/utf8.h"
#include "core/chat/gotemplate/syntax.h"
#include "core/chat/jinja/lexer.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/jinja/renderer.h"
#include "core/chat/offered_tools.h"
#include "core/chat/open_message.h"
#include "core/chat/template_messages.h"
#include "core/formats/gguf_file.h"
#include "core/text/tokenizer_settings.h"

namespace ballast {
namespace {

using jinja::Sandbox;
using jinja::Value;

Value ObjectOf(std::string_view json, std::string_view what, Sandbox& box) {
  Value object = jinja::FromJson(json, box);
  if (object.kind != Value::Kind::kDict)
    FailArgument("{} must be a JSON object, but is {}", what, Quoted(json));
  return object;
}

int64_t BytesOf(const ChatMessage& message) {
  constexpr size_t kEach = 256;
  size_t bytes = kEach + message.content.size() + message.reasoning.size();
  for (const ToolCall& call : message.tool_calls) bytes += kEach + call.arguments.size();
  return static_cast<int64_t>(bytes);
}

int64_t BytesOf(const Chat& chat) {
  size_t bytes = chat.variables.size();
  for (const std::string& tool : chat.tools) bytes += tool.size();
  for (const std::string& document : chat.documents) bytes += document.size();
  for (const ChatMessage& message : chat.messages) bytes += BytesOf(message);
  return static_cast<int64_t>(bytes);
}

// Of the messages that the model adds to a chat.
int64_t AddedBytes(const ChatFormat& format) {
  int64_t bytes = format.system ? BytesOf(*format.system) : 0;
  for (const ChatMessage& message : format.examples) bytes += BytesOf(message);
  return bytes;
}

std::pmr::vector<const ChatMessage*> AllMessages(const Chat& chat, const ChatFormat& format, Sandbox& box) {
  std::pmr::vector<const ChatMessage*> all(&box);
  if (format.system && Lowercase(chat.messages[0].role) != "system") all.push_back(&*format.system);
  for (const ChatMessage& message : format.examples) all.push_back(&message);
  for (const ChatMessage& message : chat.messages) all.push_back(&message);
  return all;
}

const std::string& TemplateFor(const Chat& chat, const ChatFormat& format) {
  return chat.tools.empty() || format.tool_source.empty() ? format.source : format.tool_source;
}

// None if there are no objects.
Value ListOf(const std::vector<std::string>& objects, std::string_view what, Sandbox& box) {
  if (objects.empty()) return Value::None();
  Value::Items items(&box);
  for (const std::string& object : objects) items.push_back(ObjectOf(object, what, box));
  return box.List(std::move(items));
}

// The variable by which the template turns reasoning on and off. Empty if it has none, or if the `given` ones
// set it.
std::string_view ReasoningSwitch(const Chat& chat, const ChatFormat& format, const Value& given,
                                 Sandbox& box) {
  std::string_view found;
  // A template that names both has the second for its switch, or takes either.
  for (const std::string_view name : {"thinking", "enable_thinking"}) {
    if (!format.Uses(chat, name)) continue;
    if (given.defined() && jinja::Index(given, Value::Literal(name), box).defined()) return "";
    found = name;
  }
  return found;
}

// Phi-4's template has no variable for tools. It takes their functions as JSON text, in the system message.
bool TakesToolsInMessage(const Chat& chat, const ChatFormat& format) {
  return !chat.tools.empty() && format.DialectFor(chat).tools_in_system_message &&
         !format.Uses(chat, "tools");
}

Value WithToolsInSystemMessage(const Value& messages, const Chat& chat, Sandbox& box) {
  Value::Items functions(&box);
  for (const std::string& text : chat.tools) {
    const Value tool = ObjectOf(text, "a tool", box);
    const Value* function = box.Find(tool.items(), Value::Literal("function"));
    functions.push_back(function != nullptr ? *function : tool);
  }
  Value::Items all(messages.items().begin(), messages.items().end(), &box);
  if (jinja::Index(all[0], Value::Literal("role"), box).text != "system")
    all.insert(all.begin(), jinja::FromJson(R"({"role": "system", "content": ""})", box));
  Value::Items system(all[0].items().begin(), all[0].items().end(), &box);
  box.Set(system, Value::Literal("tools"), jinja::ToJson(box.List(std::move(functions)), {}, box));
  all[0] = box.Container(Value::Kind::kDict, std::move(system));
  return box.List(std::move(all));
}

Value::Items VariablesOf(const Chat& chat, const ChatFormat& format, std::span<const ChatMessage* const> all,
                         Sandbox& box) {
  Value::Items variables(&box);
  const auto set = [&](std::string_view name, const Value& value) {
    box.Set(variables, Value::Literal(name), value);
  };
  for (const auto& [name, text] : format.special_tokens) set(name, Value::Literal(text));
  set("tools", ListOf(chat.tools, "a tool", box));
  set("documents", ListOf(chat.documents, "a document", box));
  if (!chat.reasoning_effort.empty()) set("reasoning_effort", MessageText(chat.reasoning_effort));
  set("add_generation_prompt", Value::Bool(chat.add_generation_prompt && !chat.continue_final_message));
  const Value more = chat.variables.empty() ? Value() : ObjectOf(chat.variables, "chat_template_kwargs", box);
  if (chat.reasoning) {
    if (const std::string_view name = ReasoningSwitch(chat, format, more, box); !name.empty())
      set(name, Value::Bool(*chat.reasoning));
  }
  for (size_t i = 0; i < more.items().size(); i += 2)
    box.Set(variables, more.items()[i], more.items()[i + 1]);
  const Value messages = TemplateMessages(all, TemplateFor(chat, format), format.DialectFor(chat), box);
  set("messages",
      TakesToolsInMessage(chat, format) ? WithToolsInSystemMessage(messages, chat, box) : messages);
  return variables;
}

void RenderJinja(const Chat& chat, const ChatFormat& format, std::span<const ChatMessage* const> messages,
                 Sandbox& box, std::pmr::string& prompt) {
  const auto refuse_unread = [&](bool given, std::string_view variable) {
    if (given && !format.Uses(chat, variable))
      FailArgument("the model's chat template has no place for {}; leave that out", variable);
  };
  refuse_unread(!chat.tools.empty() && !TakesToolsInMessage(chat, format), "tools");
  if (!chat.tools.empty() && format.DialectFor(chat).calls == nullptr)
    FailArgument(
        "the model's chat template writes tool calls in a form that is not supported; leave out tools");
  refuse_unread(!chat.documents.empty(), "documents");
  // With a switch beside it, the effort is only for templates that have levels.
  refuse_unread(!chat.reasoning_effort.empty() && !chat.reasoning, "reasoning_effort");
  const Value::Items variables = VariablesOf(chat, format, messages, box);
  try {
    jinja::Render(jinja::Parse(TemplateFor(chat, format)), variables, box, prompt);
  } catch (const Error& error) {
    Fail(error.code(), "the model's chat template, {}", error.what());
  }
}

// Nothing if there is no such file.
std::optional<std::string> ReadTemplateFile(ModelSource& model, std::string_view file) {
  if (!model.Has(file)) return std::nullopt;
  return std::string(WithoutByteOrderMark(model.ReadText(file, 2 * kLongestTemplate)));
}

// Templates in files of their own take the place of all those in tokenizer_config.json.
void ReadTemplates(ModelSource& model, const JsonValue& given, ChatFormat& format) {
  std::optional<std::string> usual = ReadTemplateFile(model, kDefaultTemplateFile);
  if (!usual) usual = ReadTemplateFile(model, kTemplateFile);
  const std::optional<std::string> for_tools = ReadTemplateFile(model, kToolTemplateFile);
  if (usual || for_tools) {
    format.source = usual.value_or("");
    format.tool_source = for_tools.value_or("");
  } else if (const GgufFile* gguf = model.gguf()) {
    format.source = gguf->metadata["tokenizer.chat_template"].StringOr("");
    format.tool_source = gguf->metadata["tokenizer.chat_template.tool_use"].StringOr("");
  } else if (given.is_array()) {
    for (const JsonValue& entry : given.Items()) {
      if (entry["name"].String() == "default") format.source = entry["template"].String();
      if (entry["name"].String() == "tool_use") format.tool_source = entry["template"].String();
    }
  } else if (given.is_object()) {
    format.source = given["default"].StringOr("");
    format.tool_source = given["tool_use"].StringOr("");
  } else if (given.present()) {
    format.source = given.String();
  } else {
    // Some multimodal checkpoints have a template only where transformers' processors look for it.
    format.source = model.ReadJsonIfThere(kProcessorTemplateFile)["chat_template"].StringOr("");
  }
  if (std::max(format.source.size(), format.tool_source.size()) > kLongestTemplate)
    FailFile("the chat template is longer than {}", FormatBytes(kLongestTemplate));
}

}  // namespace

ChatFormat ChatFormat::Open(ModelSource& model, const JsonValue& config,
                            const TokenizerConvention& convention, MemoryManager& memory) {
  try {
    const TokenizerSettings settings(TokenizerSource::In(model, config, convention), TokenTable::kSkip,
                                     memory);
    ChatFormat format;
    for (const NamedToken& token : settings.special_tokens) format.special_tokens[token.name] = token.content;
    ReadTemplates(model, settings.config["chat_template"], format);
    return format;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kFailedPrecondition) throw;
    return {.problem = error.what()};
  }
}

int64_t ChatFormat::bytes() const {
  size_t bytes = source.size() + tool_source.size() + problem.size();
  for (const auto& [name, text] : special_tokens) bytes += 128 + text.size();
  return static_cast<int64_t>(bytes);
}

bool ChatFormat::ContinuesReply(const Chat& chat) const {
  return !chat.add_generation_prompt || chat.continue_final_message ||
         (ollama && Lowercase(chat.messages.back().role) == "assistant");
}

bool ChatFormat::Uses(const Chat& chat, std::string_view variable) const {
  return jinja::NamesVariable(TemplateFor(chat, *this), variable);
}

std::pmr::string ChatFormat::Render(const Chat& chat, std::pmr::memory_resource* heap) const {
  if (!problem.empty()) FailFile("the model cannot chat: {}", problem);
  const std::string& chosen = TemplateFor(chat, *this);
  if (chosen.empty())
    FailFile(
        "the model has no chat template; send it a plain prompt, set its option chat_template to a "
        ".jinja file, or put a chat_template.jinja beside its config.json");
  if (chat.messages.empty()) FailArgument("there are no messages");
  if (chat.forced_tool && chat.tools.empty()) FailArgument("a tool is to be called, but there are no tools");

  // This stands for the syntax tree, and for the open message as it is copied and grows.
  std::pmr::string room(heap);
  room.reserve((ollama ? gotemplate::kSyntaxBytes : jinja::kSyntaxBytes) * chosen.size() +
               (chat.continue_final_message ? 3 * BytesOf(chat.messages.back()) : 0));
  Sandbox box(heap, BytesOf(chat) + AddedBytes(*this));
  if (!chat.forced_tool.value_or("").empty() && OfferedTools(chat, box).empty())
    FailArgument("tool {} is to be called, but is not among the tools",
                 Quoted(chat.forced_tool.value_or("")));
  std::pmr::string prompt(&box);
  std::pmr::vector<const ChatMessage*> messages = AllMessages(chat, *this, box);
  std::optional<ChatMessage> open;
  if (chat.continue_final_message) messages.back() = &open.emplace(WithEndMarked(chat.messages.back()));
  if (ollama) {
    ollama->Render(chosen, chat, messages, box, prompt);
  } else {
    RenderJinja(chat, *this, messages, box, prompt);
  }
  if (open) CutAtMarkedEnd(chat.messages.back(), prompt);
  return {prompt, heap};
}

}  // namespace ballast
