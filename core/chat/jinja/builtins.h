#pragma once

#include <string_view>

#include "core/chat/jinja/value.h"

namespace ballast::jinja {

// What a template can call. A name that is not among them throws kFailedPrecondition.

Value CallFilter(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box);
bool CallTest(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box);
// Of a string or a mapping.
Value CallMethod(std::string_view name, const Value& value, const Arguments& arguments, Sandbox& box);

bool IsFunction(std::string_view name);
Value CallFunction(std::string_view name, const Arguments& arguments, Sandbox& box);

}  // namespace ballast::jinja
