#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "core/catalog/model_description.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// Converted weights, in the state folder. Each file is written once, and is named after its sources, so it is
// written again when they change. Those that no open model uses go when the disk's quota wants their room.
// Thread-safe.
class DerivedFiles final : public Reclaimer {
  struct Entry;

 public:
  // Keeps a file from being removed.
  using Use = std::shared_ptr<Entry>;

  // Removes what an earlier run left unfinished.
  DerivedFiles(Path folder, MemoryManager& memory);

  // Gives the description its converted weights, which are written first unless they are there and whole.
  // Throws kResourceExhausted if the quota could never hold them.
  Use Provide(const std::string& model, ModelDescription& description);

  // The share that is done, while that model's weights are being written.
  std::optional<double> ProgressOf(std::string_view model) const;

  // Ends the conversions that are running, and any that come later.
  void Stop() { stopping_ = true; }

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  struct Entry {
    int64_t last_use = 0;
    std::mutex
        mutex;  // Held while its file is checked or written. It guards what follows while it is in use.
    Reservation charge;
    std::optional<FileIdentity> checked;
  };
  using Entries = std::map<std::string, Use, std::less<>>;

  Use Take(const std::string& name);
  Entries::iterator Remove(Entries::iterator entry);
  void ReserveDisk(const std::string& model, int64_t bytes, Entry& entry);
  void Write(const std::string& model, const ModelDescription& description, const Conversion& conversion,
             const Path& path);
  void SetProgress(const std::string& model, std::optional<double> share);

  const Path folder_;
  MemoryManager& memory_;
  std::atomic<bool> stopping_ = false;

  mutable std::mutex mutex_;  // Guards what follows.
  Entries entries_;
  std::map<std::string, double, std::less<>> progress_;
  int64_t uses_ = 0;
};

}  // namespace ballast
