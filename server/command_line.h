#pragma once

#include <optional>

#include "server/config.h"

namespace ballast {

// The settings of the flags, over those of BALLAST_ variables, over those of the --config file. Nothing if it
// has printed the help or the version. Throws for a flag or key that does not exist.
std::optional<GivenSettings> GatherSettings(int argc, const char* const* argv);

}  // namespace ballast
