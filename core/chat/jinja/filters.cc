#include <algorithm>
#include <cmath>

#include "core/base/units.h"
#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

Value Attribute(Value value, const Value& path, Sandbox& box) {
  if (!path.is_text()) return path.is_integer() ? Index(value, path, box) : value;
  const Value keys = CallMethod("split", path, {{Value::Literal(".")}}, box);
  for (const Value& key : keys.items())
    value = Index(value, ParseInteger(key.text) ? Value::Int(*ParseInteger(key.text)) : key, box);
  return value;
}

Arguments From(const Arguments& arguments, size_t first) {
  return {
      {arguments.positional.begin() + static_cast<ptrdiff_t>(std::min(first, arguments.positional.size())),
       arguments.positional.end()},
      arguments.named};
}

Value Select(std::string_view name, const Value& values, const Arguments& arguments, Sandbox& box) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  const Arguments rest = From(arguments, test + 1);
  Value::Items kept(&box);
  for (const Value& item : values.items()) {
    box.Spend(1);
    const Value subject = test == 0 ? item : Attribute(item, arguments.Get(0), box);
    const bool passes = arguments.Get(test).defined()
                            ? CallTest(arguments.Get(test).AsText(), subject, rest, box)
                            : subject.truthy();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return box.Container(ValueKind::kIterator, std::move(kept));
}

Value Map(const Value& values, const Arguments& arguments, Sandbox& box) {
  const Arguments rest = From(arguments, 1);
  Value::Items mapped(&box);
  for (const Value& item : values.items()) {
    box.Spend(1);
    mapped.push_back(arguments.positional.empty() ? Attribute(item, arguments.Get(0, "attribute"), box)
                                                  : CallFilter(arguments.Get(0).AsText(), item, rest, box));
    if (!mapped.back().defined() && arguments.positional.empty() && arguments.Get(1, "default").defined())
      mapped.back() = arguments.Get(1, "default");
  }
  return box.Container(ValueKind::kIterator, std::move(mapped));
}

// Each item beside what it is compared by.
std::pmr::vector<std::pair<Value, Value>> Keyed(const Value& values, const Value& case_sensitive,
                                                const Value& attribute, Sandbox& box) {
  std::pmr::vector<std::pair<Value, Value>> keyed(&box);
  for (const Value& item : values.items()) {
    const Value key = Attribute(item, attribute, box);
    keyed.emplace_back(key.is_text() && !case_sensitive.truthy() ? CallMethod("lower", key, {}, box) : key,
                       item);
  }
  return keyed;
}

Value Sort(const Value& values, bool reverse, const Value& case_sensitive, const Value& attribute,
           Sandbox& box) {
  auto keyed = Keyed(values, case_sensitive, attribute, box);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return reverse ? box.Less(b.first, a.first) : box.Less(a.first, b.first);
  });
  Value::Items sorted(&box);
  for (const auto& [key, item] : keyed) sorted.push_back(item);
  return box.List(std::move(sorted));
}

Value Unique(const Value& values, const Arguments& arguments, Sandbox& box) {
  Value::Items seen(&box);
  for (const auto& [key, item] :
       Keyed(values, arguments.Get(0, "case_sensitive"), arguments.Get(1, "attribute"), box)) {
    if (box.Find(seen, key) == nullptr) seen.insert(seen.end(), {key, item});
  }
  Value unique = CallMethod("values", box.Container(ValueKind::kDict, std::move(seen)), {}, box);
  unique.kind = ValueKind::kIterator;
  return unique;
}

Value CallOnItems(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box) {
  const bool selects = name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr";
  // These give nothing for none, too.
  const auto all = [&] {
    return box.Iterate((selects || name == "map") && !value.truthy() ? Value() : value);
  };
  if (selects) return Select(name, all(), arguments, box);
  if (name == "map") return Map(all(), arguments, box);
  if (name == "list") {
    Value list = all();
    list.kind = ValueKind::kList;
    return list;
  }
  if (name == "first" || name == "last") return Index(all(), Value::Int(name == "first" ? 0 : -1), box);
  if (name == "reverse") return Slice(value.is_text() ? value : all(), {}, {}, Value::Int(-1), box);
  if (name == "unique") return Unique(all(), arguments, box);
  if (name == "sort")
    return Sort(all(), arguments.Get(0, "reverse").truthy(), arguments.Get(1, "case_sensitive"),
                arguments.Get(2, "attribute"), box);
  if (name == "min" || name == "max")
    return Index(
        Sort(all(), name == "max", arguments.Get(0, "case_sensitive"), arguments.Get(1, "attribute"), box),
        Value::Int(0), box);
  if (name != "join" && name != "sum") FailUnsupported("filter", name);
  const Value parts =
      Map(all(), {.named = {{"attribute", arguments.Get(name == "join" ? 1 : 0, "attribute")}}}, box);
  if (name == "join")
    return CallMethod("join", ToText(arguments.Get(0, "d"), box).Marked(false),
                      {{Map(parts, {{Value::Literal("string")}}, box)}}, box);
  Value sum = arguments.Get(1, "start").defined() ? arguments.Get(1, "start") : Value::Int(0);
  for (const Value& part : parts.items()) sum = ApplyBinary("+", sum, part, box);
  return sum;
}

std::string Indentation(const Value& width) {
  constexpr int64_t kWidest = 256;
  if ((width.is_text() ? std::ssize(width.text) : width.AsInt()) > kWidest)
    FailArgument("an indent is wider than {}", kWidest);
  return width.is_text() ? std::string(width.text) : std::string(std::max<int64_t>(width.integer, 0), ' ');
}

Value DumpJson(const Value& value, const Arguments& arguments, Sandbox& box) {
  JsonStyle style{.ensure_ascii = arguments.Get(0, "ensure_ascii").truthy(),
                  .sort_keys = arguments.Get(3, "sort_keys").truthy()};
  if (const Value& indent = arguments.Get(1, "indent"); indent.defined() && !indent.is_none()) {
    style.indent = Indentation(indent);
    style.between_items = ",";
  }
  if (const std::span separators = arguments.Get(2, "separators").items(); separators.size() == 2) {
    style.between_items = separators[0].AsText();
    style.after_keys = separators[1].AsText();
  }
  return ToJson(value, style, box);
}

Value Indent(const Value& value, const Arguments& arguments, Sandbox& box) {
  const std::string indent =
      Indentation(arguments.Get(0, "width").defined() ? arguments.Get(0, "width") : Value::Int(4));
  const Value lines = CallMethod("splitlines", ApplyBinary("~", value, Value::Literal("\n"), box), {}, box);
  std::pmr::string text(&box);
  for (const Value& line : lines.items()) {
    const bool first = &line == lines.items().data();
    if (!first) text += '\n';
    if (first ? arguments.Get(1, "first").truthy() : !line.text.empty() || arguments.Get(2, "blank").truthy())
      text += indent;
    text += line.text;
  }
  return box.Text(std::move(text));
}

Value ToNumber(bool whole, const Value& value, const Value& fallback) {
  if (whole && value.is_integer()) return Value::Int(value.integer);
  const std::optional<double> number =
      value.is_number() ? value.AsFloat() : ParseNumber(Trimmed(value.is_text() ? value.text : ""));
  if (number && !whole) return Value::Float(*number);
  if (number && std::abs(*number) < 0x1p63) return Value::Int(static_cast<int64_t>(*number));
  return fallback.defined() ? fallback : whole ? Value::Int(0) : Value::Float(0);
}

// Unlike Python's method, it starts words only after these.
Value Title(const Value& value, Sandbox& box) {
  std::pmr::string text(&box);
  for (std::string_view rest = value.text; !rest.empty();) {
    const size_t size = std::min(rest.find_first_of("- \t\r\n({[<"), rest.size() - 1) + 1;
    text += CallMethod("capitalize", value.Part(rest.substr(0, size)), {}, box).text;
    rest.remove_prefix(size);
  }
  return box.Text(std::move(text));
}

}  // namespace

Value CallFilter(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box) {
  if (name == "tojson") return DumpJson(value, arguments, box);
  if (name == "string") return ToText(value, box);
  if (name == "safe") return ToText(value, box).Marked(true);
  if (name == "escape" || name == "e") return Escaped(value, box);
  if (name == "forceescape") return Escaped(value.Marked(false), box);
  if (name == "length" || name == "count") return Value::Int(Length(value, box));
  if (name == "default" || name == "d") {
    if (arguments.Get(1, "boolean").truthy() ? value.truthy() : value.defined()) return value;
    return arguments.positional.empty() && !arguments.Get(0, "default_value").defined()
               ? Value::Literal("")
               : arguments.Get(0, "default_value");
  }
  if (name == "trim") return CallMethod("strip", ToText(value, box), arguments, box);
  if (name == "upper" || name == "lower" || name == "capitalize")
    return CallMethod(name, ToText(value, box), {}, box);
  if (name == "title") return Title(ToText(value, box), box);
  if (name == "replace")
    return CallMethod(name, ToText(value, box).Marked(false),
                      {{ToText(arguments.Get(0, "old"), box), ToText(arguments.Get(1, "new"), box),
                        arguments.Get(2, "count")}},
                      box);
  if (name == "indent") return Indent(value, arguments, box).Marked(value.safe);
  if (name == "int" || name == "float") return ToNumber(name == "int", value, arguments.Get(0, "default"));
  if (name == "abs") return ApplyBinary("*", value, Value::Int(value.AsFloat() < 0 ? -1 : 1), box);
  if (name == "items") return value.defined() ? CallMethod("items", value, {}, box) : box.Iterate(value);
  if (name != "dictsort") return CallOnItems(name, value, arguments, box);
  return Sort(CallMethod("items", value, {}, box), arguments.Get(2, "reverse").truthy(),
              arguments.Get(0, "case_sensitive"), Value::Int(arguments.Get(1, "by").text == "value" ? 1 : 0),
              box);
}

}  // namespace ballast::jinja
