#pragma once

#include <span>

#include "core/chat/jinja/syntax.h"
#include "core/chat/jinja/value.h"

namespace ballast::jinja {

// Appends what a parsed template gives for `variables`, which are names and values in turn. Errors begin with
// the line: kInvalidArgument for what Jinja would raise, kFailedPrecondition for what is not supported, and
// the sandbox's own.
void Render(std::span<const Statement> body, const Value::Items& variables, Sandbox& box,
            std::pmr::string& out);

}  // namespace ballast::jinja
