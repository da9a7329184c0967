#pragma once

#include <string>
#include <vector>

namespace ballast {

// The instruction sets that the kernels were built for and this CPU has, the best first.
std::vector<std::string> AvailableInstructionSets();

// Makes the kernels use one of those instead of the best. Call it while none runs.
void UseInstructionSet(const std::string& name);

// Whether the CPU multiplies bf16 directly, at twice its rate for f32 or more.
bool HasNativeBf16();

}  // namespace ballast
