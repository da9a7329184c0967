#include "core/chat/reply_rules.h"

#include <ranges>

#include "core/chat/offered_tools.h"

namespace ballast {
namespace {

using jinja::Sandbox;
using jinja::Value;

JsonTypes TypeNamed(std::string_view name) {
  const std::string type = Lowercase(name.substr(0, 16));
  if (type == "null") return kNullType;
  if (type == "boolean") return kBooleanType;
  if (type == "number" || type == "integer") return kNumberType;
  if (type == "string") return kStringType;
  if (type == "array") return kArrayType;
  return type == "object" ? kObjectType : kAnyJsonType;
}

JsonTypes TypeOfValue(const Value& value) {
  if (value.is_none()) return kNullType;
  if (value.kind == Value::Kind::kBool) return kBooleanType;
  if (value.is_number()) return kNumberType;
  if (value.is_text()) return kStringType;
  return value.is_sequence() ? kArrayType : kObjectType;
}

// Finds the types that a schema allows. Where it cannot tell, it allows all.
class TypeFinder {
 public:
  TypeFinder(const Value& root, Sandbox& box) : root_(root), box_(box) {}

  void Describe(CallableTool& tool, MeteredResource& heap) {
    constexpr int64_t kEntryBytes = 128;
    const auto of = [&](const Value& schema) {
      visits_left_ = 64;
      return Of(schema);
    };
    const Value reference = Member(root_, "$ref");
    const Value object = reference.is_text() ? Target(reference.text) : root_;
    tool.other_parameters = of(Member(object, "additionalProperties"));
    const Value properties = Member(object, "properties");
    if (!properties.is_mapping()) return;
    for (size_t i = 0; i < properties.items().size(); i += 2) {
      const std::string_view key = properties.items()[i].text;
      heap.Add(kEntryBytes + std::ssize(key));
      tool.parameters.emplace(key, of(properties.items()[i + 1]));
    }
  }

 private:
  Value Member(const Value& object, std::string_view key) const {
    const Value* found = object.is_mapping() ? box_.Find(object.items(), Value::Literal(key)) : nullptr;
    return found != nullptr ? *found : Value();
  }

  Value Target(std::string_view reference) const {
    if (!reference.starts_with("#/")) return {};
    Value target = root_;
    for (const auto part : reference.substr(2) | std::views::split('/'))
      target = Member(target, std::string_view(part.begin(), part.end()));
    return target;
  }

  // `listed` may be one item in place of a list.
  template <typename Types>
  static JsonTypes Union(const Value& listed, const Types& types_of) {
    if (!listed.defined()) return kAnyJsonType;
    if (!listed.is_sequence()) return types_of(listed);
    JsonTypes types = 0;
    for (const Value& item : listed.items()) types |= types_of(item);
    return types;
  }

  JsonTypes Of(const Value& schema) {
    if (!schema.is_mapping() || --visits_left_ < 0) return kAnyJsonType;
    const auto of = [&](const Value& inner) { return Of(inner); };
    JsonTypes types = Union(Member(schema, "type"), [](const Value& name) { return TypeNamed(name.text); });
    types &= Union(Member(schema, "enum"), TypeOfValue);
    types &= Union(Member(schema, "anyOf"), of);
    types &= Union(Member(schema, "oneOf"), of);
    if (const Value only = Member(schema, "const"); only.defined()) types &= TypeOfValue(only);
    if (const Value reference = Member(schema, "$ref"); reference.is_text())
      types &= Of(Target(reference.text));
    if (const Value all = Member(schema, "allOf"); all.is_sequence()) {
      for (const Value& inner : all.items()) types &= Of(inner);
    }
    return Member(schema, "nullable").truthy() ? types | kNullType : types;
  }

  const Value& root_;
  Sandbox& box_;
  int visits_left_ = 0;  // For one parameter, since references may go round in circles.
};

// Whether a message that is to be continued has begun its reasoning and not ended it.
bool LeavesReasoningOpen(std::string_view content, const ReasoningForm& marks) {
  const size_t open = content.rfind(marks.open);
  return open != std::string_view::npos && content.find(marks.close, open) == std::string_view::npos;
}

}  // namespace

JsonTypes JsonTypeAt(std::string_view json) {
  const char first = json.empty() ? '"' : json.front();
  if (first == '{') return kObjectType;
  if (first == '[') return kArrayType;
  if (first == '-' || (first >= '0' && first <= '9')) return kNumberType;
  if (json == "true" || json == "false") return kBooleanType;
  return json == "null" ? kNullType : kStringType;
}

ReplyRules ReplyRules::For(const Chat& chat, const Dialect& dialect, std::string_view prompt,
                           MeteredResource& heap) {
  ReplyRules rules{
      .dialect = dialect, .opening = dialect.OpeningAfter(prompt), .continued = chat.continue_final_message};
  if (rules.continued && rules.opening != ReplyOpening::kInReasoning) {
    const std::string& written = chat.messages.back().content;
    if (!written.empty()) rules.opening = ReplyOpening::kAnswer;
    if (LeavesReasoningOpen(written, *dialect.reasoning)) rules.opening = ReplyOpening::kInReasoning;
  }

  int64_t bytes = 0;
  for (const std::string& tool : chat.tools) bytes += std::ssize(tool);
  Sandbox box(&heap, bytes);
  for (const OfferedTool& offered : OfferedTools(chat, box)) {
    heap.Add(3 * int64_t{sizeof(CallableTool)} + std::ssize(offered.name.text));
    CallableTool& tool = rules.tools.emplace_back(CallableTool{std::string(offered.name.text)});
    if (dialect.calls != nullptr && dialect.calls->syntax == ArgumentSyntax::kXml)
      TypeFinder(offered.parameters, box).Describe(tool, heap);
  }
  return rules;
}

}  // namespace ballast
