#include "core/chat/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/chat/jinja/printing.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

bool Contains(const Value& whole, const Value& part, Sandbox& box) {
  if (whole.is_text()) {
    box.Spend(whole.text.size() / 32 * (1 + part.AsText().size() / 32));
    return whole.text.find(part.text) != std::string_view::npos;
  }
  if (whole.kind == ValueKind::kDict) return box.Find(whole.items(), part) != nullptr;
  const Value items = box.Iterate(whole);
  return std::ranges::any_of(items.items(), [&](const Value& item) { return box.Equal(item, part); });
}

// `times` copies of `a`, and then `b`.
Value Joined(const Value& a, int64_t times, const Value& b, Sandbox& box) {
  box.Spend(std::clamp<int64_t>(times, 0, 1 << 30));
  std::pmr::string text(&box);
  Value::Items items(&box);
  if (times == 1) text.reserve(a.text.size() + b.text.size());
  for (int64_t i = 0; i <= std::max<int64_t>(times, 0); ++i) {
    const Value& part = i < times ? a : b;
    text += part.text;
    items.insert(items.end(), part.items().begin(), part.items().end());
  }
  return a.is_text() ? box.Text(std::move(text)) : box.Container(a.kind, std::move(items));
}

Value IntegerArithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (symbol == "**") {
    overflows = b >= 64;
    result = 1;
    for (int64_t i = 0; i < b && !overflows; ++i) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    return IntegerArithmetic("*", a, symbol == "%" ? 0 : -1);
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  if (overflows) FailArgument("an integer is past 64 bits");
  return Value::Int(result);
}

Value Arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  const double a = left.AsFloat();
  const double b = right.AsFloat();
  if (b == 0 && (symbol.starts_with('/') || symbol == "%")) FailArgument("a number is divided by zero");
  if (left.is_integer() && right.is_integer() && symbol != "/" && (symbol != "**" || b >= 0))
    return IntegerArithmetic(symbol, left.integer, right.integer);
  if (symbol == "+" || symbol == "-") return Value::Float(symbol == "+" ? a + b : a - b);
  if (symbol == "*" || symbol == "/") return Value::Float(symbol == "*" ? a * b : a / b);
  if (symbol == "**") return Value::Float(std::pow(a, b));
  return Value::Float(symbol == "//" ? std::floor(a / b) : a - b * std::floor(a / b));
}

}  // namespace

Value ApplyBinary(std::string_view symbol, const Value& a, const Value& b, Sandbox& box) {
  if (symbol == "==" || symbol == "!=") return Value::Bool(box.Equal(a, b) == (symbol == "=="));
  if (symbol == "<" || symbol == ">=") return Value::Bool(box.Less(a, b) == (symbol == "<"));
  if (symbol == ">" || symbol == "<=") return Value::Bool(box.Less(b, a) == (symbol == ">"));
  if (symbol.ends_with("in")) return Value::Bool(Contains(b, a, box) == (symbol == "in"));
  if (symbol == "~") return Joined(ToText(a, box), 1, ToText(b, box), box);
  if (symbol == "*" && a.is_integer() && (b.is_text() || b.is_sequence()))
    return Joined(b, a.integer, {}, box).Marked(b.safe);
  if (!a.is_text() && !a.is_sequence()) return Arithmetic(symbol, a, b);
  if (symbol == "*") return Joined(a, b.AsInt(), {}, box).Marked(a.safe);
  if (symbol != "+") FailUnsupported("on a string or a list, operator", symbol);
  if (a.kind != b.kind) b.Refuse(a.is_text() ? "a string to add" : "a list to add");
  if (a.safe || b.safe) return Joined(Escaped(a, box), 1, Escaped(b, box), box).Marked(true);
  return Joined(a, 1, b, box);
}

Value MethodOf(const Value& value, std::string_view name) {
  constexpr std::array<std::string_view, 6> kMethods = {"items", "keys", "values", "get", "copy", "fromkeys"};
  const auto* method = std::ranges::find(kMethods, name);
  if (value.kind != ValueKind::kDict || method == kMethods.end()) return {};
  return {.kind = ValueKind::kFunction, .text = *method};
}

Value Index(const Value& value, const Value& key, Sandbox& box) {
  if (!value.defined()) value.Refuse("");
  const auto missing = [&] {
    return Value{.text = key.is_text() ? key.text : "an item",
                 .content = key.is_text() ? key.content : nullptr};
  };
  if (value.is_mapping()) {
    const Value* found = box.Find(value.items(), key);
    if (found != nullptr) return *found;
    const Value method = MethodOf(value, key.text);
    return method.defined() ? method : missing();
  }
  if (!key.is_integer() || (!value.is_sequence() && !value.is_text())) return missing();
  const Value items = box.Iterate(value);
  const int64_t at = key.integer < 0 ? key.integer + std::ssize(items.items()) : key.integer;
  if (at < 0 || at >= std::ssize(items.items())) return missing();
  return value.safe ? items.items()[at].Marked(true) : items.items()[at];
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step, Sandbox& box) {
  if (!value.is_sequence() && !value.is_text()) value.Refuse("a list or a string");
  const auto given = [](const Value& bound) { return bound.defined() && !bound.is_none(); };
  const int64_t size = Length(value, box);
  const int64_t stride = given(step) ? std::clamp(step.AsInt(), -size - 1, size + 1) : 1;
  if (stride == 0) FailArgument("a slice has a step of zero");
  const int64_t back = stride < 0 ? 1 : 0;
  const auto place = [&](const Value& bound, bool at_end) {
    if (!given(bound)) return (at_end ? size : 0) - back;
    return std::clamp(bound.AsInt() + (bound.integer < 0 ? size : 0), -back, size - back);
  };
  const int64_t first = place(start, stride < 0);
  const int64_t end = place(stop, stride > 0);
  if (value.is_text() && stride == 1) {
    const auto offset = [&](int64_t characters) {
      return std::ranges::find_if(value.text,
                                  [&](uint8_t byte) { return (byte & 0xc0) != 0x80 && characters-- == 0; });
    };
    return value.Part({offset(first), offset(std::max(first, end))});
  }
  const Value all = box.Iterate(value);
  Value::Items items(&box);
  std::pmr::string text(&box);
  for (int64_t at = first; stride > 0 ? at < end : at > end; at += stride)
    value.is_text() ? void(text += all.items()[at].text) : items.push_back(all.items()[at]);
  return value.is_text() ? box.Text(std::move(text)).Marked(value.safe)
                         : box.Container(value.kind, std::move(items));
}

int64_t Length(const Value& value, Sandbox& box) {
  if (!value.is_text()) return std::ssize(box.Iterate(value).items());
  box.SpendOn(value.text);
  return std::ranges::count_if(value.text, [](uint8_t byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace ballast::jinja
