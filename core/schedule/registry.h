#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/schedule/model.h"
#include "core/schedule/model_listing.h"
#include "core/schedule/registry_store.h"

namespace ballast {

// Keeps a model open for one request, whatever is loaded or unloaded meanwhile.
using Lease = std::shared_ptr<Model>;

// Which name means which files, and which models are open. A model opens on first use, opens again when its
// files change, and closes when it is idle and memory is wanted.
//
// Only the scheduler's thread may use it, or hold a lease; HasSeen() is the exception.
class Registry final : public Reclaimer {
 public:
  // Each is gone once the requests that still use it have finished.
  using Closing = std::vector<std::weak_ptr<Model>>;

  Registry(std::vector<Path> roots, const Path& state_folder, MemoryManager& memory, Pager& pager);
  ~Registry() override;

  // Throws kNotFound, or kFailedPrecondition if it is unloaded or its files are bad.
  Lease Acquire(const std::string& name);

  // Serves the name from `path`, or from where it was before if that is empty. If it throws, the name is
  // served as before.
  Lease Load(const std::string& name, const Path& path, const Settings& options);

  // Load() with the path and options that the name had last.
  Lease Reload(const std::string& name) { return Load(name, {}, store_.Get(name).options); }

  // Closes it and stops serving it.
  Closing Unload(const std::string& name);

  // Closes it until its next use.
  Closing Evict(const std::string& name);

  std::vector<ModelListing> List() const;

  // The most that a request on `model` could ever commit.
  int64_t RoomFor(const Model& model) const;

  // Closes the models that have been idle for too long, or are too many. Returns when to call it again.
  std::optional<Clock::time_point> CloseIdle(Clock::time_point now);

  // Whether the name has been found to be a model's. Thread-safe.
  bool HasSeen(std::string_view name) const;

  int64_t Reclaimable() const override;
  bool Reclaim(int64_t bytes) override;

 private:
  struct Entry {
    Lease open;
    Closing closing;
    std::optional<Clock::time_point> idle_since;
    int64_t last_use = 0;
    std::string problem;

    bool idle() const { return open.use_count() == 1; }
    bool closable() const { return idle() && !open->stays(); }
  };

  ModelFolder Locate(const std::string& name, const Registration& registration) const;
  Entry& EntryOf(const std::string& name);
  Lease Open(const std::string& name, const ModelFolder& folder, const Settings& options);
  Lease Use(Entry& entry);
  static void Close(Entry& entry, std::string_view reason);

  const std::vector<Path> roots_;
  RegistryStore store_;
  MemoryManager& memory_;
  Pager& pager_;
  TokenizerPool tokenizers_;
  std::map<std::string, Entry, std::less<>> entries_;
  int64_t uses_ = 0;

  mutable std::mutex names_mutex_;  // Held to add to entries_, and to search it from another thread.
};

}  // namespace ballast
