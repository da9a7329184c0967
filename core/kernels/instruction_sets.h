#pragma once

#include <string>
#include <vector>

#include "core/base/bf16_products.h"

namespace ballast {

// The instruction sets that the kernels were built for and this CPU has, the best first.
std::vector<std::string> AvailableInstructionSets();

// Returns the name, or throws kInvalidArgument if it is not one of those.
std::string KnownInstructionSet(const std::string& name);

// Makes the kernels use one of those instead of the best. Call it while none runs.
void UseInstructionSet(const std::string& name);
std::string InstructionSetInUse();
bool UsesAmx();

Bf16Products BestBf16Products();

}  // namespace ballast
