#pragma once

#include <span>
#include <string>

#include "core/chat/gotemplate/syntax.h"
#include "core/chat/gotemplate/value.h"

namespace ballast::gotemplate {

// Appends what a parsed template gives for `data`. Errors begin with the line: kInvalidArgument where Go
// would fail, kFailedPrecondition for what is not supported, and the sandbox's own.
void Render(std::span<const Node> nodes, const Value& data, Storage& storage, std::pmr::string& out);

}  // namespace ballast::gotemplate
