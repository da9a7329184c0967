#pragma once

#include <cstdint>
#include <functional>

#include "client/hub/hub.h"

namespace ballast {

// Makes `path` the file, going on from what an earlier try left in `path`.incomplete. It appears only once
// its size and hash are right. `on_progress` gets the bytes that are there. Hold a lock on the path.
void Download(const RemoteFile& file, const Path& path, const std::function<void(int64_t)>& on_progress);

}  // namespace ballast
