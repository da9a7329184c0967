#pragma once

#include "core/os/file.h"

namespace ballast {

// Throws kFailedPrecondition if a process has it open for writing. A file that is copied in place, or whose
// room was taken first, has its full size and a good header long before it has its content. Linux tells this
// only of a local file, and only to its owner or root.
void RefuseIfBeingWritten(const File& file);

}  // namespace ballast
