#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/base/utf8.h"
#include "core/chat/jinja/builtins.h"
#include "core/chat/jinja/lexer.h"
#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"
#include "core/text/normalizer.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

constexpr size_t kNone = std::string_view::npos;

bool Given(const Value& argument) { return argument.defined() && !argument.is_none(); }

size_t Search(std::string_view text, std::string_view part, Sandbox& box) {
  const size_t at = text.find(part);
  box.Spend(1 + std::min(at, text.size()) / 32 * (1 + part.size() / 32));
  return at;
}

Value Split(const Value& value, const Value& separator, const Value& most, Sandbox& box) {
  Value::Items parts(&box);
  int64_t left = Given(most) ? most.AsInt() : -1;
  std::string_view rest = value.text;
  if (Given(separator)) {
    if (separator.AsText().empty()) FailArgument("a separator is empty");
    for (size_t at = 0; left-- != 0 && (at = Search(rest, separator.text, box)) != kNone;
         rest.remove_prefix(at + separator.text.size()))
      parts.push_back(value.Part(rest.substr(0, at)));
    parts.push_back(value.Part(rest));
    return box.List(std::move(parts));
  }
  while (!(rest = StripText(rest, true, false)).empty()) {
    size_t end = left-- == 0 ? rest.size() : 0;
    while (end < rest.size() &&
           !StripText(rest.substr(end, FirstChar(rest.substr(end)).size), true, false).empty())
      end += FirstChar(rest.substr(end)).size;
    parts.push_back(value.Part(rest.substr(0, end)));
    rest.remove_prefix(end);
  }
  return box.List(std::move(parts));
}

Value Join(std::string_view separator, const Value& parts, Sandbox& box) {
  std::pmr::string text(&box);
  const Value all = box.Iterate(parts);
  for (const Value& part : all.items())
    text.append(&part == all.items().data() ? "" : separator).append(part.AsText());
  return box.Text(std::move(text));
}

Value SplitLines(const Value& value, bool keep_ends, Sandbox& box) {
  constexpr std::array kBreaks = {0x0a, 0x0b, 0x0c, 0x0d, 0x1c, 0x1d, 0x1e, 0x85, 0x2028, 0x2029};
  box.Spend(value.text.size() / 8);
  Value::Items lines(&box);
  size_t start = 0;
  for (size_t at = 0; at < value.text.size();) {
    const std::string_view rest = value.text.substr(at);
    const size_t next = at + (rest.starts_with("\r\n") ? 2 : FirstChar(rest).size);
    if (std::ranges::count(kBreaks, FirstChar(rest).code) > 0) {
      lines.push_back(value.Part(value.text.substr(start, (keep_ends ? next : at) - start)));
      start = next;
    }
    at = next;
  }
  if (start < value.text.size()) lines.push_back(value.Part(value.text.substr(start)));
  return box.List(std::move(lines));
}

// Safe text escapes what it joins.
Value JoinWith(const Value& separator, const Value& parts, Sandbox& box) {
  if (!separator.safe) return Join(separator.text, parts, box);
  const Value all = box.Iterate(parts);
  Value::Items escaped(&box);
  for (const Value& part : all.items()) escaped.push_back(Escaped(part, box));
  return Join(separator.text, box.List(std::move(escaped)), box).Marked(true);
}

// Raises every letter, the first, or each that follows no letter, and lowers the rest.
Value ChangeCase(std::string_view name, std::string_view text, Sandbox& box) {
  std::pmr::string changed(&box);
  box.Spend(text.size() / 4);
  for (bool raises = name != "lower"; !text.empty();) {
    const Utf8Char next = FirstChar(text);
    if (!raises) AppendLowercase(text.substr(0, next.size), changed);
    if (raises)
      changed += next.code != 0xdf ? EncodeUtf8(utf8proc_toupper(next.code)) : name == "upper" ? "SS" : "Ss";
    raises = name == "upper" ||
             (name == "title" && utf8proc_islower(next.code) == 0 && utf8proc_isupper(next.code) == 0);
    text.remove_prefix(next.size);
  }
  return box.Text(std::move(changed));
}

Value CallOnText(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box) {
  const Value& first = arguments.Get(0, name == "split" ? "sep" : "chars");
  box.SpendOn(value.text);
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const std::string_view characters = Given(first) ? first.AsText() : "";
    const std::string_view kept =
        StripText(value.text, name != "rstrip", name != "lstrip", Given(first) ? &characters : nullptr);
    box.Spend((value.text.size() - kept.size()) / 4 * (1 + characters.size() / 32));
    return value.Part(kept);
  }
  if (name == "split") return Split(value, first, arguments.Get(1, "maxsplit"), box);
  if (name == "splitlines") return SplitLines(value, arguments.Get(0, "keepends").truthy(), box);
  if (name == "replace") {
    const Value replacement = value.safe ? Escaped(arguments.Get(1), box) : arguments.Get(1);
    const Value parts = Split(value, Value::Literal(first.AsText()), arguments.Get(2, "count"), box);
    return Join(replacement.AsText(), parts, box).Marked(value.safe);
  }
  if (name == "join") return JoinWith(value, first, box);
  if (name == "removeprefix")
    return value.Part(value.text.substr(value.text.starts_with(first.AsText()) ? first.text.size() : 0));
  if (name == "removesuffix") {
    const size_t cut = value.text.ends_with(first.AsText()) ? first.text.size() : 0;
    return value.Part(value.text.substr(0, value.text.size() - cut));
  }
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize")
    return ChangeCase(name, value.text, box).Marked(value.safe);
  if (arguments.positional.size() > 1) FailUnsupported("a range for method", name);
  if (name == "startswith" || name == "endswith") {
    return Value::Bool(std::ranges::any_of(
        first.is_sequence() ? first.items() : std::span(&first, 1), [&](const Value& part) {
          box.SpendOn(part.AsText());
          return name == "startswith" ? value.text.starts_with(part.text) : value.text.ends_with(part.text);
        }));
  }
  if (name == "count")
    return Value::Int(std::ssize(Split(value, Value::Literal(first.AsText()), {}, box).items()) - 1);
  if (name != "find") FailUnsupported("method", name);
  const size_t at = Search(value.text, first.AsText(), box);
  return Value::Int(at == kNone ? -1 : Length(Value::Literal(value.text.substr(0, at)), box));
}

}  // namespace

Value CallMethod(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box) {
  if (value.is_text()) return CallOnText(name, value, arguments, box);
  if (value.is_sequence()) FailUnsupported("method", name);
  if (value.kind != ValueKind::kDict) value.Refuse(Format("something with a method {}", Quoted(name)));
  if (name == "get") {
    const Value* found = box.Find(value.items(), arguments.Get(0));
    return found != nullptr ? *found : arguments.positional.size() > 1 ? arguments.Get(1) : Value::None();
  }
  if (name == "copy") return value;
  if (name == "keys") return box.Iterate(value);
  if (name != "items" && name != "values") FailUnsupported("method", name);
  Value::Items items(&box);
  for (size_t i = 0; i < value.items().size(); i += 2) {
    const std::span pair = value.items().subspan(i, 2);
    items.push_back(name == "values" ? pair[1]
                                     : box.Container(ValueKind::kTuple, {pair.begin(), pair.end(), &box}));
  }
  return box.List(std::move(items));
}

}  // namespace ballast::jinja
