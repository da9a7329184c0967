#include "core/chat/gotemplate/functions.h"

#include <array>
#include <ctime>
#include <limits>

#include "core/chat/gotemplate/printing.h"

namespace ballast::gotemplate {
namespace {

using Given = std::span<const Value>;
using ValueKind = Value::Kind;

bool IsBasic(const Value& value) { return value.kind >= ValueKind::kBool && value.kind <= ValueKind::kText; }

bool Equal(const Value& a, const Value& b, Storage& storage) {
  storage.box.SpendOn(a.text.substr(0, b.text.size()));
  if (IsBasic(a) && a.kind == b.kind) return a.integer == b.integer && a.real == b.real && a.text == b.text;
  if (a.kind == ValueKind::kNil || b.kind == ValueKind::kNil) return a.is_nil() && b.is_nil();
  if (a.kind != b.kind) FailArgument("it compares values of different types");
  FailFile("it compares lists, maps or structs, which is not supported");
}

bool Less(const Value& a, const Value& b, Storage& storage) {
  storage.box.SpendOn(a.text.substr(0, b.text.size()));
  if (!IsBasic(a) || a.kind == ValueKind::kBool) a.Refuse("a number or a string");
  if (a.kind != b.kind) FailArgument("it compares values of different types");
  return a.integer < b.integer || a.real < b.real || a.text < b.text;
}

Value EqualsAny(Given given, Storage& storage) {
  return Value::Bool(std::ranges::any_of(given.subspan(1),
                                         [&](const Value& each) { return Equal(given[0], each, storage); }));
}

int64_t LengthOf(const Value& value) {
  if (value.kind == ValueKind::kText) return std::ssize(value.text);
  if (value.kind == ValueKind::kMap) return std::ssize(value.items) / 2;
  if (value.kind != ValueKind::kList) value.Refuse("a string, a list or a map");
  return std::ssize(value.items);
}

size_t IndexWithin(const Value& index, int64_t least, int64_t most) {
  if (index.AsInt() < least || index.AsInt() > most) FailArgument("index {} is out of range", index.AsInt());
  return index.AsInt();
}

Value Index(Given given, Storage& storage) {
  Value value = given[0];
  for (const Value& key : given.subspan(1)) {
    if (value.kind == ValueKind::kMap) {
      value = value.Member(key.AsText(), storage);
      continue;
    }
    const size_t at = IndexWithin(key, 0, LengthOf(value) - 1);
    value =
        value.kind == ValueKind::kText ? Value::Int(static_cast<uint8_t>(value.text[at])) : value.items[at];
  }
  return value;
}

Value Slice(Given given, Storage& /*storage*/) {
  Value value = given[0];
  if (value.kind != ValueKind::kText && value.kind != ValueKind::kList) value.Refuse("a string or a list");
  const int64_t length = LengthOf(value);
  const size_t begin = given.size() > 1 ? IndexWithin(given[1], 0, length) : 0;
  const size_t end = given.size() > 2 ? IndexWithin(given[2], given[1].AsInt(), length) : length;
  if (value.kind == ValueKind::kText) return Value::Text(value.text.substr(begin, end - begin));
  value.items = value.items.subspan(begin, end - begin);
  return value;
}

// A line has a space between all its values. Otherwise there is one only where neither is a string.
template <bool kAsLine>
Value PrintAll(Given given, Storage& storage) {
  std::pmr::string out(&storage.box);
  for (size_t i = 0; i < given.size(); ++i) {
    if (i > 0 && (kAsLine || (given[i - 1].kind != ValueKind::kText && given[i].kind != ValueKind::kText)))
      out += ' ';
    Print(given[i], storage.box, out);
  }
  if (kAsLine) out += '\n';
  return storage.Text(out);
}

bool SuitsVerb(const Value& value, char verb) {
  const Type::Form form = value.type->form;
  if (verb == 's' || verb == 'q')
    return value.kind == ValueKind::kText || form == Type::Form::kJson || form == Type::Form::kOneOrMany;
  return verb == 'v' || (verb == 'd' && value.kind == ValueKind::kInt) ||
         (verb == 't' && value.kind == ValueKind::kBool);
}

Value PrintFormatted(Given given, Storage& storage) {
  const std::string_view pattern = given[0].AsText();
  storage.box.Spend(pattern.size() / 8);
  std::pmr::string out(&storage.box);
  size_t used = 1;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const bool escaped = pattern[i] == '%';
    if (escaped) ++i;
    if (!escaped || pattern.substr(i).starts_with('%')) {
      out += pattern[i];
      continue;
    }
    if (i == pattern.size() || used == given.size() || !SuitsVerb(given[used], pattern[i]))
      FailUnsupported("with those arguments, the format", pattern);
    std::pmr::string text(&storage.box);
    Print(given[used++], storage.box, text);
    if (pattern[i] == 'q') {
      storage.box.Spend(text.size() / 8);
      PrintQuoted(text, out);
    } else {
      out += text;
    }
  }
  if (used != given.size()) FailUnsupported("with those arguments, the format", pattern);
  return storage.Text(out);
}

Value Json(Given given, Storage& storage) {
  std::pmr::string out(&storage.box);
  PrintJson(given[0], storage.box, out);
  return storage.Text(out);
}

// Ollama ignores the arguments too.
template <int kDaysAgo>
Value Date(Given /*given*/, Storage& storage) {
  storage.box.Spend(16);
  const std::time_t now = std::time(nullptr);
  std::tm day{};
  localtime_r(&now, &day);
  day.tm_mday -= kDaysAgo;
  timegm(&day);  // Carries the day into the month and the year.
  return storage.Text(Format("{}-{:02}-{:02}", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday));
}

Value TypeScriptType(Given given, Storage& storage) {
  if (given[0].type->method_name != kTypeScriptMethod) return Value::Text("any");
  return given[0].Member(kTypeScriptMethod, storage);
}

struct Function {
  std::string_view name;
  size_t least;  // Arguments.
  size_t most;
  Value (*call)(Given, Storage&);
};

constexpr size_t kAny = std::numeric_limits<size_t>::max();
constexpr auto kFunctions = std::to_array<Function>({
    {"not", 1, 1, [](Given given, Storage&) { return Value::Bool(!given[0].truthy()); }},
    {"eq", 2, kAny, EqualsAny},
    {"ne", 2, 2, [](Given given, Storage& in) { return Value::Bool(!Equal(given[0], given[1], in)); }},
    {"lt", 2, 2, [](Given given, Storage& in) { return Value::Bool(Less(given[0], given[1], in)); }},
    {"le", 2, 2, [](Given given, Storage& in) { return Value::Bool(!Less(given[1], given[0], in)); }},
    {"gt", 2, 2, [](Given given, Storage& in) { return Value::Bool(Less(given[1], given[0], in)); }},
    {"ge", 2, 2, [](Given given, Storage& in) { return Value::Bool(!Less(given[0], given[1], in)); }},
    {"len", 1, 1, [](Given given, Storage&) { return Value::Int(LengthOf(given[0])); }},
    {"index", 1, kAny, Index},
    {"slice", 1, 3, Slice},
    {"print", 0, kAny, PrintAll<false>},
    {"println", 0, kAny, PrintAll<true>},
    {"printf", 1, kAny, PrintFormatted},
    {"json", 1, 1, Json},
    {"currentDate", 0, kAny, Date<0>},
    {"yesterdayDate", 0, kAny, Date<1>},
    {"toTypeScriptType", 1, 1, TypeScriptType},
});

}  // namespace

bool IsFunction(std::string_view name) {
  return name == "and" || name == "or" || std::ranges::count(kFunctions, name, &Function::name) > 0;
}

Value Call(std::string_view name, std::span<const Value> arguments, Storage& storage) {
  const Function& function = *std::ranges::find(kFunctions, name, &Function::name);
  if (arguments.size() < function.least || arguments.size() > function.most)
    FailArgument("{} does not take {} arguments", name, arguments.size());
  return function.call(arguments, storage);
}

}  // namespace ballast::gotemplate
