#pragma once

#include <string>
#include <vector>

#include "core/os/file.h"

namespace ballast {

// The keys in a file, one on each line. Blank lines, and those that start with #, are skipped. Throws
// kFailedPrecondition if there is none; errors name the line, and never show it.
std::vector<std::string> ReadKeyFile(const Path& path);

}  // namespace ballast
