#include "core/chat/gotemplate/printing.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>

#include "core/base/utf8.h"

namespace ballast::gotemplate {
namespace {

// Its shortest digits, with an exponent unless that is from `least` to `most`.
std::string FloatText(double value, int least, int most) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(),
                   std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::scientific).ptr);
  const size_t mark = text.find('e');
  const int exponent = std::stoi(text.substr(mark + 1));
  if (exponent < least || exponent > most) return text;
  std::string digits = text.substr(0, mark);
  std::erase_if(digits, [](char c) { return c == '-' || c == '.'; });
  if (exponent < 0) digits.insert(0, -exponent, '0');
  const size_t whole = std::max(exponent, 0) + 1;
  if (digits.size() > whole) {
    digits.insert(whole, ".");
  } else {
    digits.resize(whole, '0');
  }
  return (std::signbit(value) ? "-" : "") + digits;
}

void PrintJsonText(std::string_view text, std::pmr::string& out) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  out += '"';
  for (Utf8Char next{}; !text.empty(); text.remove_prefix(next.size)) {
    next = FirstChar(text);
    const int32_t code = next.code;
    if (const size_t at = kEscaped.find(text[0]); at != std::string_view::npos) {
      out += {'\\', "\"\\bfnrt"[at]};
    } else if (!next.valid()) {
      out += "\\ufffd";
      next.size = 1;
    } else if (code < ' ' || code == '<' || code == '>' || code == '&' || code == 0x2028 || code == 0x2029) {
      out += Format("\\u{:04x}", code);
    } else {
      out += text.substr(0, next.size);
    }
  }
  out += '"';
}

void PrintJsonMembers(const Value& value, Sandbox& box, std::pmr::string& out) {
  out += '{';
  const size_t start = out.size();
  const auto print = [&](std::string_view key, const Value& member) {
    if (out.size() > start) out += ',';
    box.SpendOn(key);
    PrintJsonText(key, out);
    out += ':';
    PrintJson(member, box, out);
  };
  for (size_t i = 0; i < value.items.size(); ++i) {
    const Value& item = value.items[i];
    if (value.kind != Value::Kind::kStruct) {
      print(item.text, value.items[++i]);
      continue;
    }
    const StructField& field = value.type->fields[i];
    if (field.omit == StructField::Omit::kIfNil && item.is_nil()) continue;
    if (field.omit == StructField::Omit::kIfEmpty && !item.truthy()) continue;
    print(field.json_name.empty() ? field.name : field.json_name, item);
  }
  out += '}';
}

void PrintItems(const Value& value, Sandbox& box, std::pmr::string& out) {
  const bool map = value.kind == Value::Kind::kMap;
  const bool fields = value.kind == Value::Kind::kStruct;
  out += map ? "map[" : fields ? "{" : "[";
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (i > 0) out += map && i % 2 == 1 ? ':' : ' ';
    Print(value.items[i], box, out);
  }
  out += fields ? '}' : ']';
}

}  // namespace

void Print(const Value& value, Sandbox& box, std::pmr::string& out) {
  using enum Value::Kind;
  box.SpendOn(value.text);
  const Type::Form form = value.type->form;
  if (value.kind == kText) {
    out += value.text;
  } else if (value.kind == kNil || (value.kind == kOrderedMap && value.absent)) {
    out += "<nil>";
  } else if (value.kind == kFloat) {
    out += FloatText(value.real, -4, 5);
  } else if (value.kind == kOrderedMap || form == Type::Form::kPointer) {
    FailFile("it prints a pointer, which is not supported");
  } else if (form == Type::Form::kJson && value.kind == kMap && value.absent) {
    out += "{}";
  } else if (form == Type::Form::kJson || value.kind == kBool || value.kind == kInt) {
    PrintJson(value, box, out);
  } else if (form == Type::Form::kOneOrMany && value.items.size() <= 1) {
    if (!value.items.empty()) Print(value.items[0], box, out);
  } else {
    PrintItems(value, box, out);
  }
}

void PrintResult(const Value& value, Sandbox& box, std::pmr::string& out) {
  if (value.kind == Value::Kind::kNil) {
    out += "<no value>";
  } else if (value.type->form == Type::Form::kPointer) {
    PrintItems(value, box, out);
  } else {
    Print(value, box, out);
  }
}

void PrintQuoted(std::string_view text, std::pmr::string& out) {
  constexpr std::string_view kEscaped = "\"\\\a\b\f\n\r\t\v";
  out += '"';
  for (Utf8Char next{}; !text.empty(); text.remove_prefix(next.size)) {
    next = FirstChar(text);
    const utf8proc_category_t category = utf8proc_category(std::max(next.code, 0));
    if (const size_t at = kEscaped.find(text[0]); at != std::string_view::npos) {
      out += {'\\', "\"\\abfnrtv"[at]};
    } else if (next.code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO)) {
      out += text.substr(0, next.size);
    } else if (next.code < 0x80) {
      out += Format("\\x{:02x}", static_cast<uint8_t>(text[0]));
      next.size = 1;
    } else {
      out += next.code <= 0xFFFF ? Format("\\u{:04x}", next.code) : Format("\\U{:08x}", next.code);
    }
  }
  out += '"';
}

void PrintJson(const Value& value, Sandbox& box, std::pmr::string& out) {
  using enum Value::Kind;
  box.Spend(1 + value.text.size() / 8);
  if (value.is_nil()) {
    out += "null";
  } else if (value.kind == kBool) {
    out += value.truthy() ? "true" : "false";
  } else if (value.kind == kInt) {
    out += std::to_string(value.integer);
  } else if (value.kind == kFloat) {
    std::string text = FloatText(value.real, -6, 20);
    if (const size_t at = text.find("e-0"); at != std::string::npos) text.erase(at + 2, 1);
    out += text;
  } else if (value.kind == kText) {
    PrintJsonText(value.text, out);
  } else if (value.kind != kList) {
    PrintJsonMembers(value, box, out);
  } else if (value.type->form == Type::Form::kOneOrMany && value.items.size() == 1) {
    PrintJson(value.items[0], box, out);
  } else {
    out += '[';
    for (const Value& item : value.items) {
      if (&item != value.items.data()) out += ',';
      PrintJson(item, box, out);
    }
    out += ']';
  }
}

}  // namespace ballast::gotemplate
