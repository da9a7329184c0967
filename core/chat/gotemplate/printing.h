#pragma once

#include <string>

#include "core/chat/gotemplate/value.h"

namespace ballast::gotemplate {

// Each appends to `out`. What Go would print as an address throws kFailedPrecondition.

// As fmt's %v.
void Print(const Value& value, Sandbox& box, std::pmr::string& out);
// As an action does.
void PrintResult(const Value& value, Sandbox& box, std::pmr::string& out);
// As fmt's %q.
void PrintQuoted(std::string_view text, std::pmr::string& out);
// As encoding/json.
void PrintJson(const Value& value, Sandbox& box, std::pmr::string& out);

}  // namespace ballast::gotemplate
