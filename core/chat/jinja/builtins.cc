#include "core/chat/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "core/chat/jinja/operators.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

Value Range(const Arguments& arguments, Sandbox& box) {
  constexpr size_t kLongest = 100'000;  // As in Jinja's sandbox.
  const size_t count = arguments.positional.size();
  const int64_t stop = arguments.Get(count > 1 ? 1 : 0).AsInt();
  const int64_t step = count > 2 ? arguments.Get(2).AsInt() : 1;
  if (step == 0) FailArgument("a range has a step of zero");
  Value::Items numbers(&box);
  for (int64_t at = count > 1 ? arguments.Get(0).AsInt() : 0; step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == kLongest)
      Fail(ErrorCode::kResourceExhausted, "a range is longer than {}", kLongest);
    numbers.push_back(Value::Int(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return box.List(std::move(numbers));
}

Value Now(std::string_view pattern, Sandbox& box) {
  const time_t now = std::time(nullptr);
  tm local{};
  std::array<char, 256> text{};
  const size_t size =
      std::strftime(text.data(), text.size(), std::string(pattern).c_str(), localtime_r(&now, &local));
  return box.Text(std::string_view(text.data(), size));
}

}  // namespace

bool CallTest(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box) {
  if (name == "defined" || name == "undefined") return value.defined() == (name == "defined");
  if (name == "true" || name == "false")
    return value.kind == ValueKind::kBool && value.truthy() == (name == "true");
  if (name == "number") return value.is_number();
  if (name == "escaped") return value.safe;
  if (name == "sequence" && value.kind == ValueKind::kIterator) return false;
  if (name == "iterable" || name == "sequence")
    return !value.defined() || value.is_text() || value.is_sequence() || value.kind == ValueKind::kDict;
  if (name == "odd" || name == "even") return (value.AsInt() % 2 != 0) == (name == "odd");
  if (name == "divisibleby") return !ApplyBinary("%", value, arguments.Get(0), box).truthy();
  if (name == "sameas") return value.kind == arguments.Get(0).kind && box.Equal(value, arguments.Get(0));
  constexpr auto kKinds =
      std::to_array<std::pair<std::string_view, ValueKind>>({{"none", ValueKind::kNone},
                                                             {"boolean", ValueKind::kBool},
                                                             {"integer", ValueKind::kInt},
                                                             {"float", ValueKind::kFloat},
                                                             {"string", ValueKind::kText},
                                                             {"mapping", ValueKind::kDict},
                                                             {"callable", ValueKind::kFunction}});
  for (const auto& [word, kind] : kKinds) {
    if (name == word) return value.kind == kind;
  }
  constexpr auto kComparisons =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"eq", "=="},
                                                                    {"equalto", "=="},
                                                                    {"ne", "!="},
                                                                    {"lt", "<"},
                                                                    {"lessthan", "<"},
                                                                    {"le", "<="},
                                                                    {"gt", ">"},
                                                                    {"greaterthan", ">"},
                                                                    {"ge", ">="},
                                                                    {"in", "in"}});
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return ApplyBinary(symbol, value, arguments.Get(0), box).truthy();
  }
  FailUnsupported("test", name);
}

bool IsFunction(std::string_view name) {
  return name == "range" || name == "namespace" || name == "dict" || name == "raise_exception" ||
         name == "strftime_now";
}

Value CallFunction(std::string_view name, const Arguments& arguments, Sandbox& box) {
  if (!IsFunction(name)) FailUnsupported("apart from its value, method", name);
  if (name == "range") return Range(arguments, box);
  if (name == "strftime_now") return Now(arguments.Get(0, "format").AsText(), box);
  if (name == "raise_exception")
    FailArgument("{}", Printable(arguments.Get(0, "message").AsText().substr(0, 1000)));
  const Value& start = arguments.Get(0);
  if (start.defined() && start.kind != ValueKind::kDict) start.Refuse("a mapping");
  Value::Items pairs(start.items().begin(), start.items().end(), &box);
  for (const auto& [key, value] : arguments.named) box.Set(pairs, Value::Literal(key), value);
  return box.Container(name == "dict" ? ValueKind::kDict : ValueKind::kNamespace, std::move(pairs));
}

}  // namespace ballast::jinja
