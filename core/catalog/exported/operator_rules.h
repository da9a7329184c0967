#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "core/catalog/exported/program.h"
#include "core/os/file.h"

namespace ballast {

// What is known of an operator from its name alone.

// "add" for "aten.add.Tensor".
std::string_view BaseName(std::string_view target);

// Throws kFailedPrecondition for one that is never run. The interpreter checks that the rest exist.
void CheckOperator(std::string_view target, bool python, const Path& file);

// Whether a node's results share the storage of its first operand.
bool SharesStorage(const Node& node, const Program& program);
// Whether its library may copy the operands and the results into another layout.
bool Repacks(const Node& node);

using PythonNumber = std::variant<bool, int64_t, double>;

// Applies a function of Python's operator or math module, or one of torch's sym_ ones. Throws
// kInvalidArgument where Python would raise.
PythonNumber ApplyPython(std::string_view target, std::span<const PythonNumber> operands);

}  // namespace ballast
