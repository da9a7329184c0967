#pragma once

#include <string_view>

#include "core/chat/jinja/value.h"

namespace ballast::jinja {

// Python's operators, as Jinja writes them. They throw kInvalidArgument where Python would raise.

// Arithmetic, ~, a comparison, `in` or `not in`.
Value ApplyBinary(std::string_view symbol, const Value& a, const Value& b, Sandbox& box);
// The method of a mapping that Jinja finds under this name: before an item for a.name, and after one for
// a["name"]. Undefined if there is none.
Value MethodOf(const Value& value, std::string_view name);
// Undefined if it has no such item or attribute.
Value Index(const Value& value, const Value& key, Sandbox& box);
// A bound that is undefined or none is left out.
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step, Sandbox& box);
int64_t Length(const Value& value, Sandbox& box);

}  // namespace ballast::jinja
