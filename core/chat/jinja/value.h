#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace ballast::jinja {

class Sandbox;

// A Python value, as far as templates can tell. Copies share their content, which only a namespace changes.
struct Value {
  enum class Kind : uint8_t {
    kUndefined,  // `text` says what was missing.
    kNone,
    kBool,
    kInt,
    kFloat,
    kText,
    kList,
    kTuple,
    kIterator,   // A list that is true even if it is empty, as Python's generators are.
    kDict,       // `items` are keys and values in turn.
    kNamespace,  // The same.
    kFunction,   // `text` is its name, and for a macro `integer` its place among them, from 1.
  };
  using Items = std::pmr::vector<Value>;

  static Value Undefined(std::string_view name) { return {.text = name}; }
  static Value None() { return {.kind = Kind::kNone}; }
  static Value Bool(bool value) { return {.kind = Kind::kBool, .integer = value ? 1 : 0}; }
  static Value Int(int64_t value) { return {.kind = Kind::kInt, .integer = value}; }
  static Value Float(double value) { return {.kind = Kind::kFloat, .real = value}; }
  // The text is valid UTF-8, and outlives the value.
  static Value Literal(std::string_view text) { return {.kind = Kind::kText, .text = text}; }

  bool defined() const { return kind != Kind::kUndefined; }
  bool is_none() const { return kind == Kind::kNone; }
  bool is_integer() const { return kind == Kind::kInt || kind == Kind::kBool; }
  bool is_number() const { return is_integer() || kind == Kind::kFloat; }
  bool is_text() const { return kind == Kind::kText; }
  bool is_sequence() const { return kind >= Kind::kList && kind <= Kind::kIterator; }
  bool is_mapping() const { return kind == Kind::kDict || kind == Kind::kNamespace; }
  bool truthy() const;

  // Each throws kInvalidArgument for a value of another kind.
  int64_t AsInt() const;
  double AsFloat() const;
  std::string_view AsText() const;
  [[noreturn]] void Refuse(std::string_view wanted) const;

  std::span<const Value> items() const;
  // Another part of its text.
  Value Part(std::string_view part) const;
  // The same text, safe or not.
  Value Marked(bool as_safe) const;

  Kind kind = Kind::kUndefined;
  bool safe = false;  // Text that is Jinja's Markup, which escapes for HTML the plain text that joins it.
  int16_t depth = 0;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::shared_ptr<void> content;
};

// The time and the memory that one rendering may take. Past either, it throws kResourceExhausted. Values end
// before it does.
class Sandbox final : public std::pmr::memory_resource {
 public:
  Sandbox(std::pmr::memory_resource* heap, int64_t input_bytes);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox() override;

  // A step is a node, an item, or a few dozen bytes.
  void Spend(size_t steps);
  void SpendOn(std::string_view text) { Spend(1 + text.size() / 32); }

  Value Text(std::pmr::string text);
  Value Text(std::string_view text) { return Text(std::pmr::string(text, this)); }
  Value Container(Value::Kind kind, Value::Items items);
  Value List(Value::Items items) { return Container(Value::Kind::kList, std::move(items)); }

  bool Equal(const Value& a, const Value& b);
  bool Less(const Value& a, const Value& b);
  // Of keys and values in turn. Null if it has no such key.
  const Value* Find(std::span<const Value> pairs, const Value& key);
  void Set(Value::Items& pairs, const Value& key, const Value& value);
  void SetAttribute(const Value& target, std::string_view name, const Value& value);
  // A list of what a loop over it visits.
  Value Iterate(const Value& value);

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* data, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::memory_resource* heap_;
  const size_t most_bytes_;
  const size_t most_steps_;
  size_t bytes_ = 0;
  size_t steps_ = 0;
  // They may contain each other, so they last until the sandbox empties them.
  std::pmr::vector<Value> namespaces_;
};

// What a filter, a test or a function is called with.
struct Arguments {
  // The one in that place or of that name; undefined if there is none.
  const Value& Get(size_t index, std::string_view name = "") const;

  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

[[noreturn]] void FailUnsupported(std::string_view what, std::string_view name);

}  // namespace ballast::jinja
