#include "core/schedule/registry.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Idle models stay open, to answer sooner, up to this many and this part of the budget.
constexpr int64_t kMostIdleModels = 64;
constexpr int64_t kBudgetPerIdleByte = 8;

}  // namespace

Registry::Registry(std::vector<Path> roots, const Path& state_folder, MemoryManager& memory, Pager& pager)
    : roots_(std::move(roots)), store_(state_folder), memory_(memory), pager_(pager), tokenizers_(memory) {
  memory_.AddReclaimer(*this, MemoryManager::Holding::kCommitted);
}

Registry::~Registry() { memory_.RemoveReclaimer(*this); }

ModelFolder Registry::Locate(const std::string& name, const Registration& registration) const {
  if (!registration.path.empty()) return ResolveModelFolder(registration.path);
  if (std::optional<ModelFolder> folder = FindModel(roots_, name)) return *folder;
  Fail(ErrorCode::kNotFound, "there is no model {}; `ballast list` shows those there are", Quoted(name));
}

Registry::Entry& Registry::EntryOf(const std::string& name) {
  const std::scoped_lock lock(names_mutex_);
  return entries_[name];
}

bool Registry::HasSeen(std::string_view name) const {
  const std::scoped_lock lock(names_mutex_);
  return entries_.contains(name);
}

Lease Registry::Open(const std::string& name, const ModelFolder& folder, const Settings& options) {
  const Lease model(new Model(name, folder, options, {memory_, pager_, tokenizers_}),
                    [](const Model* closed) {
                      delete closed;
                      TrimHeap();
                    });
  Log(LogLevel::kInfo, "opened {} from {}: {}, {} of {} weights", Quoted(name), folder.path.native(),
      model->plan().model_type, FormatBytes(model->weights().stored_bytes()),
      NameOf(model->weights().dtype()));
  return model;
}

Lease Registry::Use(Entry& entry) {
  entry.problem.clear();
  entry.idle_since.reset();
  entry.last_use = ++uses_;
  return entry.open;
}

void Registry::Close(Entry& entry, std::string_view reason) {
  if (entry.open) {
    Log(LogLevel::kInfo, "closing {}: {}", Quoted(entry.open->name()), reason);
    entry.closing.emplace_back(std::exchange(entry.open, nullptr));
  }
  std::erase_if(entry.closing, [](const auto& model) { return model.expired(); });
}

Lease Registry::Acquire(const std::string& name) {
  const Registration registration = store_.Get(name);
  ModelFolder folder;
  try {
    folder = Locate(name, registration);
  } catch (const Error&) {
    if (HasSeen(name)) Close(EntryOf(name), "its folder is gone");
    throw;
  }
  Entry& entry = EntryOf(name);
  if (registration.unloaded) FailFile("model {} is unloaded; load it to serve it again", Quoted(name));
  if (entry.open && (entry.open->folder().path != folder.path || entry.open->Stale())) {
    Close(entry, "its files have changed");
  }
  try {
    if (!entry.open) entry.open = Open(name, folder, registration.options);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNoRoom) throw;
    if (entry.problem != error.what())
      Log(LogLevel::kWarning, "cannot open {}: {}", Quoted(name), error.what());
    entry.problem = error.what();
    // Options that do not suit the model are no fault of this caller's.
    if (error.code() == ErrorCode::kInvalidArgument) FailFile("model {}: {}", Quoted(name), error.what());
    throw;
  }
  return Use(entry);
}

Lease Registry::Load(const std::string& name, const Path& path, const Settings& options) {
  CheckModelName(name);
  const Registration before = store_.Get(name);
  const Registration next{path.empty() ? before.path : std::filesystem::absolute(path), options};
  if (!next.path.empty() && !IdentifyFile(next.path)) {
    Fail(ErrorCode::kNotFound, "there is no folder {} on the daemon's machine", Quoted(next.path.native()));
  }
  const ModelFolder folder = Locate(name, next);
  Lease model = HasSeen(name) ? EntryOf(name).open : nullptr;
  if (!model || next != before || model->folder().path != folder.path || model->Stale()) {
    const Lease old = model;  // So that making room for the new one does not close it.
    model = Open(name, folder, options);
  }
  store_.Set(name, next);
  Entry& entry = EntryOf(name);
  if (entry.open != model) Close(entry, "it has been replaced");
  entry.open = std::move(model);
  return Use(entry);
}

Registry::Closing Registry::Unload(const std::string& name) {
  Registration registration = store_.Get(name);
  if (!HasSeen(name)) Locate(name, registration);
  registration.unloaded = true;
  store_.Set(name, registration);
  Entry& entry = EntryOf(name);
  Close(entry, "it is unloaded");
  return entry.closing;
}

Registry::Closing Registry::Evict(const std::string& name) {
  if (!HasSeen(name)) Locate(name, store_.Get(name));
  Entry& entry = EntryOf(name);
  Close(entry, "it is evicted");
  return entry.closing;
}

std::vector<ModelListing> Registry::List() const {
  std::map<std::string, ModelFolder> folders = ListModels(roots_);
  for (const auto& [name, registration] : store_.all()) {
    if (!registration.path.empty()) folders[name] = ResolveModelFolder(registration.path);
  }
  std::vector<ModelListing> listings;
  for (const auto& [name, folder] : folders) {
    ModelListing& listing = listings.emplace_back(ModelListing{name, folder.version, folder.path});
    const auto entry = entries_.find(name);
    if (store_.Get(name).unloaded) {
      listing.state = ModelListing::State::kUnloaded;
    } else if (entry != entries_.end() && entry->second.open) {
      listing.state = ModelListing::State::kLoaded;
      listing.resident_bytes = entry->second.open->weights().paged().ResidentBytes();
    } else if (entry != entries_.end() && !entry->second.problem.empty()) {
      listing.state = ModelListing::State::kFailed;
      listing.problem = entry->second.problem;
    }
  }
  return listings;
}

int64_t Registry::RoomFor(const Model& model) const {
  const DeviceMemory memory = memory_.Snapshot();
  int64_t room = memory.budget.bytes - memory.committed_for(Tenure::kStanding) - model.held_bytes();
  for (const auto& [name, entry] : entries_) {
    if (entry.open && entry.open.get() != &model && entry.open->stays()) room -= entry.open->held_bytes();
  }
  return room;
}

std::optional<Clock::time_point> Registry::CloseIdle(Clock::time_point now) {
  std::optional<Clock::time_point> next;
  int64_t closable = 0;
  for (auto& [name, entry] : entries_) {
    if (!entry.idle()) continue;
    const Clock::time_point since = entry.idle_since.value_or(now);
    entry.idle_since = since;
    if (const auto timeout = entry.open->options().idle_timeout) {
      if (since + *timeout <= now) {
        Close(entry, "it has been idle");
        continue;
      }
      next = std::min(next.value_or(Clock::time_point::max()), since + *timeout);
    }
    if (entry.closable()) ++closable;
  }
  const int64_t allowance = memory_.Snapshot().budget.bytes / kBudgetPerIdleByte;
  for (; closable > kMostIdleModels || (closable > 1 && Reclaimable() > allowance); --closable) Reclaim(1);
  return next;
}

int64_t Registry::Reclaimable() const {
  int64_t bytes = 0;
  std::set<const Tokenizer*> counted;
  for (const auto& [name, entry] : entries_) {
    if (!entry.closable()) continue;
    bytes += entry.open->held_bytes();
    const Tokenizer* tokenizer = entry.open->tokenizer();
    if (tokenizer != nullptr && !counted.insert(tokenizer).second) bytes -= tokenizer->bytes();
  }
  return bytes;
}

bool Registry::Reclaim(int64_t /*bytes*/) {
  Entry* oldest = nullptr;
  for (auto& [name, entry] : entries_) {
    if (entry.closable() && (oldest == nullptr || entry.last_use < oldest->last_use)) oldest = &entry;
  }
  if (oldest != nullptr) Close(*oldest, "its memory is wanted");
  return oldest != nullptr;
}

}  // namespace ballast
