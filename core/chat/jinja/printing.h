#pragma once

#include <optional>
#include <string_view>

#include "core/chat/jinja/value.h"

namespace ballast::jinja {

// Python's str().
void Print(const Value& value, Sandbox& box, std::pmr::string& out);
Value ToText(const Value& value, Sandbox& box);
// Its text as safe text, escaped for HTML unless it is safe already.
Value Escaped(const Value& value, Sandbox& box);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string_view between_items = ", ";
  std::string_view after_keys = ": ";
  bool sort_keys = false;
};

Value ToJson(const Value& value, const JsonStyle& style, Sandbox& box);
// Keeps the order of keys. Undefined if it is not JSON.
Value FromJson(std::string_view text, Sandbox& box);

}  // namespace ballast::jinja
