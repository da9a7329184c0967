#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>

namespace ballast {

// An allocation cannot be refused inside a bare OpenMP region, or to C code that may not check it. So an
// operator that may make large ones there runs only once a cushion has been charged for them.

// True unless the operator is known to take all its large blocks where they can be refused.
bool NeedsCushion(const c10::OperatorHandle& handle);

// Enough for two working copies of each tensor that it is given.
int64_t CushionFor(const c10::Stack& arguments);

}  // namespace ballast
