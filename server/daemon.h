#pragma once

#include "server/config.h"

namespace ballast {

// Starts everything, serves until SIGTERM or SIGINT, and drains. Call it before any thread starts. Throws if
// it cannot start.
void RunDaemon(Config config);

}  // namespace ballast
