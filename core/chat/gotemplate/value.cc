#include "core/chat/gotemplate/value.h"

#include <array>

namespace ballast::gotemplate {

bool Value::truthy() const {
  if (kind == Kind::kStruct || kind == Kind::kOrderedMap) return !absent;
  return integer != 0 || real != 0 || !text.empty() || !items.empty();
}

int64_t Value::AsInt() const {
  if (kind != Kind::kInt) Refuse("an integer");
  return integer;
}

std::string_view Value::AsText() const {
  if (kind != Kind::kText) Refuse("a string");
  return text;
}

void Value::Refuse(std::string_view wanted) const {
  constexpr std::array kNames = {"nil",    "a boolean", "an integer", "a float", "a string",
                                 "a list", "a map",     "a pointer",  "a struct"};
  FailArgument("{} is expected, not {}", wanted, kNames[static_cast<size_t>(kind)]);
}

Value Value::Member(std::string_view name, Storage& storage) const {
  storage.box.Spend(1 + items.size() / 4 * (1 + name.size() / 32));
  if (kind == Kind::kNil) return {};
  if (kind == Kind::kMap) {
    for (size_t i = 0; i < items.size(); i += 2) {
      if (items[i].text == name) return items[i + 1];
    }
    // Go would give an empty struct.
    if (!type->fields.empty()) FailUnsupported("looking up the absent key", name);
    return {};
  }
  if (kind != Kind::kStruct) Refuse(Format("something with the field {}", Quoted(name)));
  if (type->method != nullptr && name == type->method_name) return type->method(*this, storage);
  const auto field = std::ranges::find(type->fields, name, &StructField::name);
  if (field == type->fields.end()) FailUnsupported("the field", name);
  return items[field - type->fields.begin()];
}

Value Storage::Map(std::span<const Value> pairs, const Type& type) {
  std::pmr::vector<size_t> order(&box);
  for (size_t i = 0; i < pairs.size(); i += 2) order.push_back(i);
  std::ranges::sort(order, {}, [&](size_t i) { return pairs[i].text; });
  Values sorted(&box);
  for (const size_t i : order) sorted.insert(sorted.end(), {pairs[i], pairs[i + 1]});
  return Container(Value::Kind::kMap, sorted, type);
}

}  // namespace ballast::gotemplate
