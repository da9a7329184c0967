#pragma once

#include <sys/types.h>

#include <optional>

namespace ballast {

// The user whose process has the other end of a TCP connection, as the kernel tells it. Nothing if that end
// is on another machine, or has been closed.
std::optional<uid_t> PeerUser(int connection);

}  // namespace ballast
