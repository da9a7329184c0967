#pragma once

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>

#include "core/chat/jinja/value.h"

namespace ballast::gotemplate {

using jinja::FailUnsupported;
using jinja::Sandbox;

struct Value;
class Storage;

struct StructField {
  std::string_view name;
  std::string_view json_name;  // Empty for its own name.
  // JSON leaves it out if it is nil, or with kIfEmpty if it has no length.
  enum class Omit : uint8_t { kNever, kIfNil, kIfEmpty } omit = Omit::kNever;
};

// What a named type of Go's adds to a list, a map or a struct.
struct Type {
  enum class Form : uint8_t {
    kPlain,
    kJson,       // It prints as JSON.
    kOneOrMany,  // A list that prints, and is written in JSON, as its item if it has just one.
    kPointer,    // Go prints its address, unless an action names it directly.
  };

  Form form = Form::kPlain;
  std::span<const StructField> fields;
  // A method with no arguments, which reads as a field.
  std::string_view method_name;
  Value (*method)(const Value& self, Storage& storage) = nullptr;
};

inline constexpr Type kPlainType;

// A Go value, as far as templates can tell. It refers to its text and its items, which never change.
struct Value {
  enum class Kind : uint8_t {
    kNil,
    kBool,
    kInt,
    kFloat,
    kText,
    kList,
    kMap,         // `items` are keys and values in turn, sorted by key.
    kOrderedMap,  // The same in any order, behind a pointer: a template can only test it and write it as
                  // JSON.
    kStruct,      // `items` are those of its type's fields.
  };

  static Value Bool(bool value) { return {.kind = Kind::kBool, .integer = value ? 1 : 0}; }
  static Value Int(int64_t value) { return {.kind = Kind::kInt, .integer = value}; }
  static Value Float(double value) { return {.kind = Kind::kFloat, .real = value}; }
  static Value Text(std::string_view text) { return {.kind = Kind::kText, .text = text}; }
  static Value NilOf(Kind kind, const Type& type = kPlainType) {
    return {.kind = kind, .absent = true, .type = &type};
  }

  bool is_nil() const { return kind == Kind::kNil || absent; }
  bool truthy() const;

  // Each throws kInvalidArgument for a value of another kind.
  int64_t AsInt() const;
  std::string_view AsText() const;
  [[noreturn]] void Refuse(std::string_view wanted) const;

  // A struct's field or method, or a map's value, which is nil if there is none.
  Value Member(std::string_view name, Storage& storage) const;

  Kind kind = Kind::kNil;
  bool absent = false;  // It is a nil list, map or pointer, which JSON tells from an empty one.
  const Type* type = &kPlainType;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::span<const Value> items;
};

using Values = std::pmr::vector<Value>;

// Keeps what values refer to until one rendering ends, within the limits of its sandbox.
class Storage {
 public:
  explicit Storage(Sandbox& sandbox) : box(sandbox), kept_(&sandbox) {}

  Value Text(std::string_view text) {
    const std::span<const char> copy = Keep<char>(text);
    return Value::Text({copy.data(), copy.size()});
  }
  Value Container(Value::Kind kind, std::span<const Value> items, const Type& type = kPlainType) {
    return {.kind = kind, .type = &type, .items = Keep(items)};
  }
  Value Struct(const Type& type, std::initializer_list<Value> fields) {
    return Container(Value::Kind::kStruct, {fields.begin(), fields.size()}, type);
  }
  // Of keys and values in turn, in any order.
  Value Map(std::span<const Value> pairs, const Type& type = kPlainType);

  Sandbox& box;

 private:
  template <typename Item>
  std::span<const Item> Keep(std::span<const Item> items) {
    box.Spend(1 + items.size_bytes() / 256);
    Item* copy = std::pmr::polymorphic_allocator<Item>(&kept_).allocate(items.size());
    std::ranges::uninitialized_copy(items, std::span(copy, items.size()));
    return {copy, items.size()};
  }

  std::pmr::monotonic_buffer_resource kept_;
};

}  // namespace ballast::gotemplate
