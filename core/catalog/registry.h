#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/worker.h"
#include "core/catalog/model.h"
#include "core/catalog/model_catalog.h"
#include "core/catalog/model_listing.h"
#include "core/catalog/model_survey.h"
#include "core/catalog/registry_store.h"
#include "core/catalog/registry_view.h"

namespace ballast {

// Keeps a model open for one request, whatever is loaded or unloaded meanwhile.
using Lease = std::shared_ptr<Model>;

// Which name means which files, and which models are open. A model opens on first use, opens again when its
// files change, and closes when it is idle and memory is wanted. Opening runs on other threads, so a
// call that must wait for it returns nothing, and is to be made again after a wake.
//
// Only the scheduler's thread may use it, or hold a lease; HasSeen() is the exception.
class Registry final : public Reclaimer {
  struct Opening;

 public:
  // Each is gone once the requests that still use it have finished.
  using Closing = std::vector<std::weak_ptr<Model>>;
  // What one request is waiting for. Pass the same one to each of its calls.
  struct Pending {
    explicit operator bool() const { return opening || adapter; }
    std::shared_ptr<Opening> opening;
    Lease adapter;  // While its base opens.
  };

  struct Hooks {
    std::function<void()> wake;                // Called on another thread.
    std::function<void(const Model&)> opened;  // It now serves its name.
    Model::Binder bind;
    // Whether that device has no step under way.
    std::function<bool(DeviceId)> idle = [](DeviceId /*device*/) { return true; };
  };

  Registry(std::vector<Path> roots, const Path& state_folder, MemoryManager& memory, Pager& pager, Gpus& gpus,
           Hooks hooks, ModelTrust trust = {}, ModelSettings settings = {});

  // Throws kNotFound, or kFailedPrecondition if it is unloaded or its files are bad.
  Lease Acquire(const std::string& name, Pending& pending);
  // Serves the name from `path`, or from where it was before if that is empty; with no `options`, with those
  // it had. If it throws, the name is served as before.
  Lease Load(const std::string& name, const Path& path, const std::optional<Settings>& options,
             Pending& pending);
  // Closes it and stops serving it.
  std::optional<Closing> Unload(const std::string& asked);
  // Closes it until its next use.
  std::optional<Closing> Evict(const std::string& asked);

  // These two read no folder, and give what another thread needs to do that.
  ModelCatalog Catalog() const { return {roots_, store_.all(), trust_, settings_}; }
  RegistryView View(bool with_layers) const;
  // Starts to validate the files of the models that are not open.
  std::future<ModelSurvey::Problems> Survey();
  // Nothing if the name is no model's.
  std::optional<ModelFolder> Find(const std::string& name) const { return Catalog().Find(name); }
  // What the model that answers to `name` is listed as. Every other call takes either.
  std::string OwnName(const std::string& name) const { return Catalog().OwnName(name); }
  // The most that a request on `model` could ever commit.
  int64_t RoomFor(const Model& model, DeviceId device) const;
  // What the models that are never closed for room hold, apart from their weights and from `except`.
  int64_t StayingBytes(DeviceId device, const Model* except = nullptr) const;

  // Puts the models that have opened in their places. Call it between rounds of requests, so that those which
  // wait for one model go on in order.
  void CollectOpened();
  bool loading() const { return !openings_.empty() || survey_.busy(); }
  // Closes the models that have been idle for too long, or are too many. Returns when to call it again.
  Clock::time_point CloseIdle(Clock::time_point now);
  // Frees all that idle models hold on a device, except weights that are to stay.
  void ReleaseIdle(DeviceId device);
  // Returns once no model is being opened. Nothing is opened afterwards.
  void Stop() {
    derived_.Stop();
    loader_.Stop();
    survey_.Stop();
  }

  // Whether the name has been found to be a model's. Thread-safe.
  bool HasSeen(std::string_view name) const;
  // What gives up room on the disk before any model is closed for it.
  Reclaimer& derived_files() { return derived_; }

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  struct Opening {
    std::optional<Registration> registration;                                         // Of a load call.
    std::shared_ptr<std::atomic<bool>> read = std::make_shared<std::atomic<bool>>();  // Its files are good.
    std::shared_future<Lease> future;  // Until it is collected, and then one of these:
    Lease model;
    std::optional<Error> error;
  };

  using OpeningPtr = std::shared_ptr<Opening>;

  struct Entry {
    Lease open;
    Closing closing;
    std::optional<Clock::time_point> idle_since;
    int64_t last_use = 0;
    std::string problem;
    bool problem_in_files = false;  // It came from reading them, so a survey would find it again.

    bool idle() const { return open.use_count() == 1; }
    bool closable() const { return idle() && !open->stays(); }
  };

  void Register(const std::string& name, const Registration& registration);
  // Whether an open model is still what `folder` would be opened as.
  bool IsCurrent(const Model& model, const ModelFolder& folder) const;
  Entry& EntryOf(const std::string& name);
  // OwnName(), which also notes that `asked` has been seen.
  std::string Resolve(const std::string& asked);
  Lease AcquireOwn(const std::string& asked, OpeningPtr& pending);
  Lease LoadOwn(const std::string& asked, const Path& path, const std::optional<Settings>& options,
                OpeningPtr& pending);
  // Puts an adapter over its base, and passes any other model on.
  Lease Complete(Lease model, Pending& pending);
  OpeningPtr BeginOpening(const std::string& name, const ModelFolder& folder, const Settings& options);
  bool CanInstall(const Opening& opening) const;
  void Install(const std::string& name, Opening& opening);
  Lease Claim(OpeningPtr& pending);
  Lease Use(Entry& entry);
  void Close(Entry& entry, std::string_view reason);
  // Closes the adapters that keep a copy of what their base's options said.
  void CloseAdaptersOf(const std::string& base);

  const std::vector<Path> roots_;
  RegistryStore store_;
  MemoryManager& memory_;
  Pager& pager_;
  Gpus& gpus_;
  const Hooks hooks_;
  const ModelTrust trust_;
  const std::shared_ptr<const ModelSettings> settings_;
  TokenizerPool tokenizers_;
  DerivedFiles derived_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<Entry*> open_;  // Those with a model, which stay few however many names have been seen.
  std::map<std::string, OpeningPtr, std::less<>> openings_;
  std::set<std::string, std::less<>> other_names_;  // That requests have used for those.
  int64_t uses_ = 0;
  mutable std::mutex
      names_mutex_;  // Held to add to either set of names, and to search them from another thread.
  ModelSurvey survey_;
  Worker loader_;
};

}  // namespace ballast
