#pragma once

#include "core/os/file.h"

namespace ballast {

// Throws kFailedPrecondition if the file may still be being written. One that is copied in place, or whose
// room was taken first, has its full size and a good header long before it has its content.
//
// Linux says whether a file is open for writing only of a local one, and only to its owner or root. Any other
// must have gone unchanged for a while.
void RefuseIfBeingWritten(const File& file);

}  // namespace ballast
