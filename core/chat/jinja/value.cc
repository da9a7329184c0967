#include "core/chat/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/base/units.h"
#include "core/base/utf8.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

constexpr int16_t kDeepestValue = 80;

int16_t DepthAround(const Value& item) {
  if (item.kind == ValueKind::kNamespace) return 1;  // Nothing that recurses goes into one.
  if (item.depth == kDeepestValue)
    Fail(ErrorCode::kResourceExhausted, "a value is nested more than {} deep", kDeepestValue);
  return static_cast<int16_t>(item.depth + 1);
}

}  // namespace

bool Value::truthy() const {
  if (is_number()) return AsFloat() != 0;
  if (is_text()) return !text.empty();
  return kind == ValueKind::kIterator || kind >= ValueKind::kNamespace || !items().empty();
}

int64_t Value::AsInt() const {
  if (!is_integer()) Refuse("an integer");
  return integer;
}

double Value::AsFloat() const {
  if (!is_number()) Refuse("a number");
  return is_integer() ? static_cast<double>(integer) : real;
}

std::string_view Value::AsText() const {
  if (!is_text()) Refuse("a string");
  return text;
}

void Value::Refuse(std::string_view wanted) const {
  constexpr std::array kNames = {"",       "none",    "a boolean", "an integer", "a float",     "a string",
                                 "a list", "a tuple", "a list",    "a mapping",  "a namespace", "a function"};
  if (!defined()) FailArgument("{} is undefined", Quoted(text));
  FailArgument("{} is expected, not {}", wanted, kNames[static_cast<size_t>(kind)]);
}

std::span<const Value> Value::items() const {
  if (!is_sequence() && !is_mapping()) return {};
  return *static_cast<const Items*>(content.get());
}

Value Value::Part(std::string_view part) const {
  return {.kind = ValueKind::kText, .safe = safe, .text = part, .content = content};
}

Value Value::Marked(bool as_safe) const {
  Value marked = *this;
  marked.safe = as_safe && is_text();
  return marked;
}

Sandbox::Sandbox(std::pmr::memory_resource* heap, int64_t input_bytes)
    : heap_(heap),
      most_bytes_(8 * kMiB + 64 * input_bytes),
      most_steps_(2'000'000 + 4 * input_bytes),
      namespaces_(this) {}

Sandbox::~Sandbox() {
  for (const Value& space : namespaces_) static_cast<Value::Items*>(space.content.get())->clear();
}

void Sandbox::Spend(size_t steps) {
  steps_ += steps;
  if (steps_ > most_steps_) Fail(ErrorCode::kResourceExhausted, "it takes more than {} steps", most_steps_);
}

void* Sandbox::do_allocate(size_t bytes, size_t alignment) {
  if (bytes > most_bytes_ - bytes_)
    Fail(ErrorCode::kResourceExhausted, "it takes more than {}",
         FormatBytes(static_cast<int64_t>(most_bytes_)));
  Spend(1 + bytes / 256);
  void* data = heap_->allocate(bytes, alignment);
  bytes_ += bytes;
  return data;
}

void Sandbox::do_deallocate(void* data, size_t bytes, size_t alignment) {
  heap_->deallocate(data, bytes, alignment);
  bytes_ -= bytes;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, through the allocator.
Value Sandbox::Text(std::pmr::string text) {
  auto own = std::allocate_shared<std::pmr::string>(std::pmr::polymorphic_allocator<>(this), std::move(text));
  return {.kind = ValueKind::kText, .text = *own, .content = std::move(own)};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, through the allocator.
Value Sandbox::Container(ValueKind kind, Value::Items items) {
  Spend(items.size() / 4);
  Value value{.kind = kind};
  for (const Value& item : items) value.depth = std::max(value.depth, DepthAround(item));
  value.content =
      std::allocate_shared<Value::Items>(std::pmr::polymorphic_allocator<>(this), std::move(items));
  if (kind == ValueKind::kNamespace) namespaces_.push_back(value);
  return value;
}

bool Sandbox::Equal(const Value& a, const Value& b) {
  Spend(1);
  if (a.is_number() && b.is_number())
    return a.is_integer() && b.is_integer() ? a.integer == b.integer : a.AsFloat() == b.AsFloat();
  if (a.kind != b.kind || a.items().size() != b.items().size()) return false;
  if (a.is_text() && a.text.size() == b.text.size()) SpendOn(a.text);
  if (a.is_text() || a.kind == ValueKind::kFunction) return a.text == b.text;
  if (a.kind == ValueKind::kNamespace) return a.content == b.content;
  for (size_t i = 0; i < a.items().size(); ++i) {
    const Value* other = a.is_mapping() ? Find(b.items(), a.items()[i++]) : &b.items()[i];
    if (other == nullptr || !Equal(a.items()[i], *other)) return false;
  }
  return true;
}

bool Sandbox::Less(const Value& a, const Value& b) {
  SpendOn(a.text);
  if (a.is_text()) return a.text < b.AsText();
  if (!a.is_sequence() || !b.is_sequence()) return a.AsFloat() < b.AsFloat();
  const auto [left, right] = std::ranges::mismatch(
      a.items(), b.items(), [this](const Value& x, const Value& y) { return Equal(x, y); });
  return right != b.items().end() && (left == a.items().end() || Less(*left, *right));
}

const Value* Sandbox::Find(std::span<const Value> pairs, const Value& key) {
  for (size_t i = 0; i < pairs.size(); i += 2) {
    if (Equal(pairs[i], key)) return &pairs[i + 1];
  }
  return nullptr;
}

void Sandbox::Set(Value::Items& pairs, const Value& key, const Value& value) {
  if (const Value* found = Find(pairs, key)) {
    pairs[found - pairs.data()] = value;
  } else {
    pairs.insert(pairs.end(), {key, value});
  }
}

void Sandbox::SetAttribute(const Value& target, std::string_view name, const Value& value) {
  if (target.kind != ValueKind::kNamespace) target.Refuse("a namespace");
  DepthAround(value);
  Set(*static_cast<Value::Items*>(target.content.get()), Value::Literal(name), value);
}

Value Sandbox::Iterate(const Value& value) {
  if (value.is_sequence()) return value;
  if (value.defined() && !value.is_text() && value.kind != ValueKind::kDict)
    value.Refuse("something to loop over");
  Value::Items items(this);
  for (size_t i = 0; i < value.items().size(); i += 2) items.push_back(value.items()[i]);
  for (std::string_view rest = value.is_text() ? value.text : ""; !rest.empty();
       rest.remove_prefix(items.back().text.size()))
    items.push_back(value.Part(rest.substr(0, FirstChar(rest).size)).Marked(false));
  return List(std::move(items));
}

const Value& Arguments::Get(size_t index, std::string_view name) const {
  static const Value missing = Value::Undefined("an argument");
  if (index < positional.size()) return positional[index];
  const auto found = std::ranges::find(named, name, [](const auto& pair) { return pair.first; });
  return found == named.end() ? missing : found->second;
}

void FailUnsupported(std::string_view what, std::string_view name) {
  FailFile("{} {} is not supported", what, Quoted(name));
}

}  // namespace ballast::jinja
