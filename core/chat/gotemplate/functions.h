#pragma once

#include <span>
#include <string_view>

#include "core/chat/gotemplate/value.h"

// Go's built-in functions, and those that Ollama adds.
namespace ballast::gotemplate {

// What toTypeScriptType calls, on a value that has it.
inline constexpr std::string_view kTypeScriptMethod = "ToTypeScriptType";

bool IsFunction(std::string_view name);

// Any but `and` and `or`, which evaluate their own arguments. Throws kInvalidArgument where Go fails, and
// kFailedPrecondition for what is not supported.
Value Call(std::string_view name, std::span<const Value> arguments, Storage& storage);

}  // namespace ballast::gotemplate
