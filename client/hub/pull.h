#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "client/hub/hub.h"

namespace ballast {

struct Pulled {
  Path folder;
  std::string commit;
  int64_t bytes = 0;
  std::string unreachable;  // If not empty: why the hub could not be asked, so that this is the cache's copy.
};

using PullProgress = std::function<void(const std::string& file, int64_t have, int64_t size)>;

// Calls `fetch` for each file that serving a model needs, which is to put it in `folder`.
void ForEachServedFile(const std::string& repository, const Revision& revision, const Path& folder,
                       const std::function<void(const std::string&)>& fetch);

// Puts the files that serving a model needs into the hub's cache, laid out as huggingface_hub does, so that
// each uses what the other has downloaded. The revision points to them only once they are all there.
Pulled Pull(const Hub& hub, const std::string& repository, const std::string& revision,
            const PullProgress& on_progress);

// Makes a commit that has been pulled the cache's main branch, which is the one that a daemon serves.
void PointMainAt(const Hub& hub, const std::string& repository, const std::string& commit);

}  // namespace ballast
