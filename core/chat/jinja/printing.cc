#include "core/chat/jinja/printing.h"

#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/base/utf8.h"

namespace ballast::jinja {
namespace {

using ValueKind = Value::Kind;

// The fewest digits, with an exponent only outside 1e-4 to 1e16.
std::string FloatText(double value) {
  std::string text = Format("{}", value);
  if (!std::isfinite(value)) return std::isnan(value) ? "nan" : text;
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  std::array<char, 64> digits{};
  text.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value,
                                           fixed ? std::chars_format::fixed : std::chars_format::scientific)
                                 .ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

bool IsPrintable(int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  return code == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

// With no style, as Python's repr().
class Printer {
 public:
  Printer(const JsonStyle* json, Sandbox& box, std::pmr::string& out) : json_(json), box_(box), out_(out) {}

  void Write(const Value& value, size_t level) {
    box_.SpendOn(value.text);
    if (value.is_text()) {
      const bool marked = value.safe && json_ == nullptr;
      if (marked) out_ += "Markup(";
      WriteText(value.text);
      if (marked) out_ += ')';
    } else if (value.is_sequence() || value.kind == ValueKind::kDict) {
      WriteItems(value, level);
    } else if (value.kind == ValueKind::kInt) {
      out_ += std::to_string(value.integer);
    } else if (value.kind == ValueKind::kFloat) {
      const bool named = json_ != nullptr && !std::isfinite(value.real);
      out_ += !named                   ? FloatText(value.real)
              : std::isnan(value.real) ? "NaN"
              : value.real > 0         ? "Infinity"
                                       : "-Infinity";
    } else if (value.kind == ValueKind::kBool || value.is_none()) {
      constexpr std::array kWords = {"False", "True", "None", "false", "true", "null"};
      out_ += kWords[(value.is_none() ? 2 : value.integer) + (json_ == nullptr ? 0 : 3)];
    } else if (json_ == nullptr && !value.defined()) {
      out_ += "Undefined";
    } else {
      value.Refuse("a value that can be printed");
    }
  }

 private:
  std::string Escape(int32_t code, char quote) const {
    constexpr std::string_view kControls = "\n\r\t\b\f";
    if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
    if (const size_t at = code < ' ' ? kControls.find(static_cast<char>(code)) : kControls.size();
        at < (json_ == nullptr ? 3 : 5))
      return {'\\', "nrtbf"[at]};
    if (json_ == nullptr)
      return IsPrintable(code) ? ""
             : code < 0x100    ? Format("\\x{:02x}", code)
             : code < 0x10000  ? Format("\\u{:04x}", code)
                               : Format("\\U{:08x}", code);
    if (code >= ' ' && (code < 0x7f || !json_->ensure_ascii)) return "";
    return code < 0x10000 ? Format("\\u{:04x}", code)
                          : Format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
  }

  void WriteText(std::string_view text) {
    const bool apostrophe =
        text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
    const char quote = json_ != nullptr || apostrophe ? '"' : '\'';
    box_.Spend(text.size() / 8);
    out_ += quote;
    while (!text.empty()) {
      const Utf8Char next = FirstChar(text);
      const std::string escaped = Escape(next.code, quote);
      out_ += escaped.empty() ? text.substr(0, next.size) : escaped;
      text.remove_prefix(next.size);
    }
    out_ += quote;
  }

  void Break(size_t level) {
    if (json_ == nullptr || !json_->indent) return;
    out_ += '\n';
    for (size_t i = 0; i < level; ++i) out_ += *json_->indent;
  }

  void WriteItems(const Value& value, size_t level) {
    const std::span items = value.items();
    const bool mapping = value.is_mapping();
    const std::string_view brackets = mapping                                               ? "{}"
                                      : value.kind == ValueKind::kTuple && json_ == nullptr ? "()"
                                                                                            : "[]";
    std::pmr::vector<size_t> order(&box_);
    for (size_t i = 0; i < items.size(); i += mapping ? 2 : 1) order.push_back(i);
    if (mapping && json_ != nullptr && json_->sort_keys)
      std::ranges::stable_sort(order, [&](size_t a, size_t b) { return box_.Less(items[a], items[b]); });
    out_ += brackets[0];
    for (const size_t i : order) {
      if (i != order[0]) out_ += json_ == nullptr ? ", " : json_->between_items;
      Break(level + 1);
      if (mapping) {
        Write(json_ == nullptr || items[i].is_text() ? items[i] : ToJson(items[i], {}, box_), level);
        out_ += json_ == nullptr ? ": " : json_->after_keys;
      }
      Write(items[mapping ? i + 1 : i], level + 1);
    }
    if (!order.empty()) Break(level);
    if (brackets == "()" && order.size() == 1) out_ += ',';
    out_ += brackets[1];
  }

  const JsonStyle* json_;
  Sandbox& box_;
  std::pmr::string& out_;
};

class JsonReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonReader(Sandbox& box) : box_(box), open_(1, &box) {}

  Value root() const { return open_[0][0]; }

  bool null() override { return Add(Value::None()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Int(value)); }
  bool number_unsigned(uint64_t value) override {
    return Add(std::in_range<int64_t>(value) ? Value::Int(static_cast<int64_t>(value))
                                             : Value::Float(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) override { return Add(Value::Float(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(std::string& value) override { return Add(box_.Text(std::string_view(value))); }
  bool key(std::string& value) override { return string(value); }
  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t /*size*/) override {
    open_.emplace_back();
    return open_.size() <= kDeepest;
  }
  bool end_array() override { return Add(box_.List(Close())); }
  bool end_object() override {
    const Value::Items given = Close();
    Value::Items pairs(&box_);
    for (size_t i = 0; i < given.size(); i += 2) box_.Set(pairs, given[i], given[i + 1]);
    return Add(box_.Container(ValueKind::kDict, std::move(pairs)));
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  static constexpr size_t kDeepest = 65;

  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  Value::Items Close() {
    Value::Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Sandbox& box_;
  std::pmr::vector<Value::Items> open_;
};

}  // namespace

void Print(const Value& value, Sandbox& box, std::pmr::string& out) {
  box.SpendOn(value.text);
  if (value.is_text()) {
    out += value.text;
  } else if (value.defined()) {
    Printer(nullptr, box, out).Write(value, 0);
  }
}

Value ToText(const Value& value, Sandbox& box) {
  if (value.is_text()) return value;
  std::pmr::string text(&box);
  Print(value, box, text);
  return box.Text(std::move(text));
}

Value Escaped(const Value& value, Sandbox& box) {
  if (value.safe) return value;
  constexpr std::string_view kSigns = "&<>'\"";
  constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  const Value plain = ToText(value, box);
  box.Spend(plain.text.size() / 8);
  std::pmr::string text(&box);
  for (const char& byte : plain.text) {
    const size_t sign = kSigns.find(byte);
    text += sign == std::string_view::npos ? std::string_view(&byte, 1) : kEntities[sign];
  }
  return box.Text(std::move(text)).Marked(true);
}

Value ToJson(const Value& value, const JsonStyle& style, Sandbox& box) {
  std::pmr::string text(&box);
  Printer(&style, box, text).Write(value, 0);
  return box.Text(std::move(text));
}

Value FromJson(std::string_view text, Sandbox& box) {
  // This stands for the parser's own two buffers.
  std::pmr::string buffers(&box);
  buffers.reserve(4 * text.size());
  JsonReader reader(box);
  return nlohmann::json::sax_parse(text, &reader) ? reader.root() : Value();
}

}  // namespace ballast::jinja
