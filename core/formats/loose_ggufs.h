#pragma once

#include <optional>
#include <string>

#include "core/os/file.h"

namespace ballast {

// The one of FindLooseGgufs() with that stem. A root may have thousands of entries, and requests ask this, so
// it is read again only when it has changed. Thread-safe.
std::optional<Path> FindLooseGguf(const Path& root, const std::string& stem);

}  // namespace ballast
