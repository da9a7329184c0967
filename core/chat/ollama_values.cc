#include "core/chat/ollama_values.h"

#include <array>

#include "core/chat/gotemplate/functions.h"
#include "core/chat/jinja/printing.h"
#include "core/chat/template_messages.h"

namespace ballast {
namespace gotemplate {
namespace {

using JsonItem = jinja::Value;
using enum StructField::Omit;
using enum Value::Kind;

Value TypeScriptTypeOf(const Value& property, Storage& storage) {
  const Value choices = property.Member("AnyOf", storage);
  const std::span<const Value> parts =
      choices.truthy() ? choices.items : property.Member("Type", storage).items;
  std::pmr::string text(parts.empty() ? "any" : "", &storage.box);
  for (const Value& part : parts) {
    if (!text.empty()) text += " | ";
    const std::string_view name = part.text;
    text += choices.truthy()                                          ? TypeScriptTypeOf(part, storage).text
            : name == "string" || name == "boolean" || name == "null" ? name
            : name == "number" || name == "integer"                   ? "number"
            : name == "array"                                         ? "any[]"
            : name == "object"                                        ? "Record<string, any>"
                                                                      : "any";
  }
  return storage.Text(text);
}

constexpr auto kToolFields =
    std::to_array<StructField>({{"Type", "type"}, {"Items", "items", kIfNil}, {"Function", "function"}});
constexpr auto kFunctionFields = std::to_array<StructField>(
    {{"Name", "name"}, {"Description", "description"}, {"Parameters", "parameters"}});
constexpr auto kParametersFields = std::to_array<StructField>({{"Type", "type"},
                                                               {"Defs", "$defs", kIfNil},
                                                               {"Items", "items", kIfNil},
                                                               {"Required", "required", kIfEmpty},
                                                               {"Properties", "properties"}});
constexpr auto kPropertyFields = std::to_array<StructField>({{"AnyOf", "anyOf", kIfEmpty},
                                                             {"Type", "type", kIfEmpty},
                                                             {"Items", "items", kIfNil},
                                                             {"Description", "description", kIfEmpty},
                                                             {"Enum", "enum", kIfEmpty},
                                                             {"Properties", "properties", kIfNil},
                                                             {"Required", "required", kIfEmpty}});
constexpr auto kMessageFields = std::to_array<StructField>(
    {{"Role"}, {"Content"}, {"Thinking"}, {"Images"}, {"ToolCalls"}, {"ToolName"}, {"ToolCallID"}});
constexpr auto kCallFields = std::to_array<StructField>({{"ID"}, {"Function"}});
constexpr auto kCalledFields = std::to_array<StructField>({{"Index"}, {"Name"}, {"Arguments"}});

constexpr Type kJsonType{.form = Type::Form::kJson};
constexpr Type kTypeNamesType{.form = Type::Form::kOneOrMany};
constexpr Type kToolType{.fields = kToolFields};
constexpr Type kFunctionType{.fields = kFunctionFields};
constexpr Type kParametersType{.fields = kParametersFields};
constexpr Type kPropertiesType{.form = Type::Form::kJson, .fields = kPropertyFields};
constexpr Type kPropertyType{
    .fields = kPropertyFields, .method_name = kTypeScriptMethod, .method = TypeScriptTypeOf};
constexpr Type kMessageType{.form = Type::Form::kPointer, .fields = kMessageFields};
constexpr Type kCallType{.fields = kCallFields};
constexpr Type kCalledType{.fields = kCalledFields};

// Reads JSON as Go's decoder does into each of those types. What is absent or null is the type's zero.
class Decoder {
 public:
  explicit Decoder(Storage& storage) : storage_(storage) {}

  Value Tool(std::string_view text) {
    const JsonItem whole = Object(text);
    // Ballast's own API also takes a function with nothing around it.
    const bool bare = !Get(whole, "function").defined();
    const JsonItem function = bare ? whole : Get(whole, "function");
    const JsonItem schema = Get(function, "parameters");
    const JsonItem properties = Get(schema, "properties");
    const Value parameters = storage_.Struct(
        kParametersType,
        {Text(Get(schema, "type")), Any(Get(schema, "$defs")), Any(Get(schema, "items")),
         List(Get(schema, "required"), &Decoder::Text),
         IsZero(properties) ? Value::NilOf(kMap, kPropertiesType)
                            : storage_.Map(Pairs(properties, &Decoder::Property), kPropertiesType)});
    return storage_.Struct(
        kToolType, {bare ? Value::Text("function") : Text(Get(whole, "type")), Any(Get(whole, "items")),
                    storage_.Struct(kFunctionType, {Text(Get(function, "name")),
                                                    Text(Get(function, "description")), parameters})});
  }

  Value Arguments(const std::string& text) {
    return storage_.Map(Pairs(CallArguments(text, storage_.box), &Decoder::Any), kJsonType);
  }

 private:
  using Read = Value (Decoder::*)(const JsonItem&);

  static bool IsZero(const JsonItem& json) { return !json.defined() || json.is_none(); }

  JsonItem Object(std::string_view text) {
    JsonItem json = jinja::FromJson(text, storage_.box);
    if (!json.is_mapping()) FailArgument("a JSON object is expected, not {}", Quoted(text));
    return json;
  }

  JsonItem Get(const JsonItem& object, std::string_view key) {
    if (IsZero(object)) return {};
    if (!object.is_mapping()) object.Refuse("an object");
    const JsonItem* found = storage_.box.Find(object.items(), JsonItem::Literal(key));
    return found == nullptr ? JsonItem() : *found;
  }

  Value Text(const JsonItem& json) { return storage_.Text(IsZero(json) ? "" : json.AsText()); }

  Value List(const JsonItem& json, Read read, const Type& type = kPlainType) {
    if (IsZero(json)) return Value::NilOf(kList, type);
    if (!json.is_sequence()) json.Refuse("a list");
    Values items(&storage_.box);
    for (const JsonItem& item : json.items()) items.push_back((this->*read)(item));
    return storage_.Container(kList, items, type);
  }

  Values Pairs(const JsonItem& json, Read read) {
    if (!json.is_mapping()) json.Refuse("an object");
    Values pairs(&storage_.box);
    for (const JsonItem& item : json.items())
      pairs.push_back(pairs.size() % 2 == 0 ? Text(item) : (this->*read)(item));
    return pairs;
  }

  Value Any(const JsonItem& json) {
    if (json.kind == JsonItem::Kind::kBool) return Value::Bool(json.truthy());
    if (json.is_number()) return Value::Float(json.AsFloat());
    if (json.is_text()) return Text(json);
    if (json.is_sequence()) return List(json, &Decoder::Any);
    return json.is_mapping() ? storage_.Map(Pairs(json, &Decoder::Any)) : Value();
  }

  Value TypeNames(const JsonItem& json) {
    if (!json.is_text() && !json.is_none()) return List(json, &Decoder::Text, kTypeNamesType);
    return storage_.Container(kList, std::array{Text(json)}, kTypeNamesType);
  }

  Value Property(const JsonItem& json) {
    const JsonItem inner = Get(json, "properties");
    return storage_.Struct(
        kPropertyType,
        {List(Get(json, "anyOf"), &Decoder::Property), TypeNames(Get(json, "type")), Any(Get(json, "items")),
         Text(Get(json, "description")), List(Get(json, "enum"), &Decoder::Any),
         IsZero(inner) ? Value::NilOf(kOrderedMap)
                       : storage_.Container(kOrderedMap, Pairs(inner, &Decoder::Property)),
         List(Get(json, "required"), &Decoder::Text)});
  }

  Storage& storage_;
};

Value ToolsOf(std::span<const std::string> tools, Storage& storage) {
  if (tools.empty()) return Value::NilOf(kList, kJsonType);
  Values items(&storage.box);
  for (const std::string& tool : tools) items.push_back(Decoder(storage).Tool(tool));
  return storage.Container(kList, items, kJsonType);
}

Value CallsOf(const ChatMessage& message, Storage& storage) {
  if (message.tool_calls.empty()) return Value::NilOf(kList);
  Values calls(&storage.box);
  for (const ToolCall& call : message.tool_calls) {
    const Value called = storage.Struct(
        kCalledType, {Value::Int(0), Value::Text(call.name), Decoder(storage).Arguments(call.arguments)});
    calls.push_back(storage.Struct(kCallType, {Value::Text(call.id), called}));
  }
  return storage.Container(kList, calls);
}

Value MessagesOf(std::span<const OllamaTurn> turns, Storage& storage) {
  Values items(&storage.box);
  for (const OllamaTurn& turn : turns) {
    const ChatMessage& message = *turn.message;
    items.push_back(storage.Struct(
        kMessageType, {Value::Text(turn.role), Value::Text(turn.content), Value::Text(message.reasoning),
                       Value::NilOf(kList), CallsOf(message, storage), Value::Text(turn.tool_name),
                       Value::Text(message.tool_call_id)}));
  }
  return storage.Container(kList, items);
}

}  // namespace
}  // namespace gotemplate

gotemplate::Value OllamaTools(std::span<const std::string> tools, gotemplate::Storage& storage) {
  try {
    return gotemplate::ToolsOf(tools, storage);
  } catch (const Error& error) {
    Fail(error.code(), "in a tool, {}", error.what());
  }
}

gotemplate::Value OllamaMessages(std::span<const OllamaTurn> turns, gotemplate::Storage& storage) {
  return gotemplate::MessagesOf(turns, storage);
}

}  // namespace ballast
