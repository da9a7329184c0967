#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "client/hub/hub.h"
#include "core/formats/gguf_names.h"

namespace ballast {

struct Pulled {
  TaggedName name;  // With the tag that was chosen, if it is a GGUF.
  Path path;        // Its snapshot, or its first GGUF file there.
  std::string commit;
  int64_t bytes = 0;
  std::string unreachable;  // If not empty: why the hub could not be asked, so that this is the cache's copy.
};

struct PullHooks {
  enum class Part : uint8_t { kConfiguration, kHeaders };

  // If set, it throws unless the model at that path can be served. It is called before any weight is fetched:
  // for safetensors once with only their configuration, and for any model with its files' headers too.
  std::function<void(const Path&, Part)> check;
  std::function<void(const std::string& file, int64_t have, int64_t size)> on_progress;
};

// Calls `fetch` for each file that serving a model in safetensors needs, which is to put it in `folder`.
void ForEachServedFile(const std::string& repository, const Revision& revision, const Path& folder,
                       const std::function<void(const std::string&)>& fetch);

// Puts the files that serving a model needs into the hub's cache, laid out as huggingface_hub does, so that
// each uses what the other has downloaded. The revision points to them only once they are all there.
Pulled Pull(const Hub& hub, const std::string& name, const std::string& revision, const PullHooks& hooks);

// Whether the cache has a start of the model, but not all of its weights.
bool IsHalfPulled(const Path& cache, const std::string& name);

// Makes a commit that has been pulled the cache's main branch, which is the one that a daemon serves.
void PointMainAt(const Hub& hub, const std::string& repository, const std::string& commit);

}  // namespace ballast
