#include "core/catalog/registry.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/catalog/derived_names.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Idle models stay open, to answer sooner, up to this many and this part of the budget.
constexpr int64_t kMostIdleModels = 64;
constexpr int64_t kBudgetPerIdleByte = 8;
constexpr int64_t kBudgetPerUnpagedByte = 2;  // For TorchScript's weights, which are slow to come back.
constexpr size_t kMostOtherNames = 64;        // A tag may be written in any case, so there is no end to them.
constexpr int kLoaders = 4;  // So that reading a large pinned model does not keep a small one from opening.

}  // namespace

Registry::Registry(std::vector<Path> roots, const Path& state_folder, MemoryManager& memory, Pager& pager,
                   Gpus& gpus, Hooks hooks, ModelTrust trust, ModelSettings settings)
    : roots_(std::move(roots)),
      store_(state_folder),
      memory_(memory),
      pager_(pager),
      gpus_(gpus),
      hooks_(std::move(hooks)),
      trust_(trust),
      settings_(std::make_shared<ModelSettings>(std::move(settings))),
      tokenizers_(memory),
      derived_(state_folder / kDerivedFolder, memory),
      survey_(memory, tokenizers_, hooks_.wake),
      loader_(kLoaders, hooks_.wake, "open") {
  Catalog().CheckSettings();
}

bool Registry::IsCurrent(const Model& model, const ModelFolder& folder) const {
  if (model.folder().path != folder.path || model.Stale()) return false;
  if (model.description().adapter() == nullptr) return true;
  // An adapter is checked against its base's folder, and may have read settings there.
  const std::optional<ModelFolder> base = Find(model.description().as_adapter()->base_name);
  return base && base->path == model.description().as_adapter()->base_folder;
}

Registry::Entry& Registry::EntryOf(const std::string& name) {
  const std::scoped_lock lock(names_mutex_);
  return entries_[name];
}

bool Registry::HasSeen(std::string_view name) const {
  const std::scoped_lock lock(names_mutex_);
  return entries_.contains(name) || other_names_.contains(name);
}

std::string Registry::Resolve(const std::string& asked) {
  std::string name = OwnName(asked);
  if (name == asked) return name;
  if (entries_.contains(asked)) Close(EntryOf(asked), "it has another name now");
  const std::scoped_lock lock(names_mutex_);
  if (other_names_.size() < kMostOtherNames) other_names_.insert(asked);
  return name;
}

Registry::OpeningPtr Registry::BeginOpening(const std::string& name, const ModelFolder& folder,
                                            const Settings& options) {
  auto opening = std::make_shared<Opening>();
  opening->future = loader_.Run([this, name, folder, options, catalog = Catalog(), read = opening->read] {
    std::shared_ptr<ModelDescription> description = catalog.Read(name, folder.path, options, memory_);
    *read = true;
    return Lease(
        new Model(name, folder, std::move(description), {memory_, pager_, tokenizers_, gpus_, derived_}),
        [](const Model* closed) {
          delete closed;
          TrimHeap();
        });
  });
  return openings_[name] = opening;
}

// A GPU's model is attached, and a program is bound, between that device's steps.
bool Registry::CanInstall(const Opening& opening) const {
  if (!IsReady(opening.future)) return false;
  try {
    const Model& model = *opening.future.get();
    return (model.device() == kHost && model.kind() != ModelKind::kProgram) || hooks_.idle(model.device());
  } catch (...) {
    return true;  // Install() reports it.
  }
}

void Registry::Install(const std::string& name, Opening& opening) {
  try {
    const Lease model = std::exchange(opening.future, {}).get();
    model->Attach(memory_, hooks_.bind);
    if (opening.registration) {
      Register(name, *opening.registration);
      CloseAdaptersOf(name);
    }
    Entry& entry = EntryOf(name);
    Close(entry, "it has been replaced");
    entry.open = model;
    open_.push_back(&entry);
    opening.model = Use(entry);
    Log(LogLevel::kInfo, "opened {} from {}: {}, {} of {}{}weights, on {}", Quoted(name),
        model->folder().path.native(), model->description().architecture(),
        FormatBytes(model->description().weight_bytes), model->description().dtype_name,
        model->description().script() != nullptr ? "" : " ", model->device_name());
    for (const std::string& note : model->description().conventions().notes)
      Log(LogLevel::kInfo, "model {}: {}", Quoted(name), note);
    if (model->description().adapter() == nullptr) hooks_.opened(*model);
  } catch (...) {
    const Error& error = opening.error.emplace(CurrentError());
    if (opening.registration || error.code() == ErrorCode::kNoRoom) return;
    EntryOf(name).problem_in_files = !*opening.read;
    if (std::exchange(EntryOf(name).problem, error.what()) != error.what()) {
      Log(LogLevel::kWarning, "cannot open {}: {}", Quoted(name), error.what());
    }
    // Options that do not suit the model are no fault of the callers'.
    if (error.code() == ErrorCode::kInvalidArgument) {
      opening.error =
          Error(ErrorCode::kFailedPrecondition, Format("model {}: {}", Quoted(name), error.what()));
    }
  }
}

void Registry::CollectOpened() {
  std::erase_if(openings_, [this](const auto& pair) {
    const bool ready = CanInstall(*pair.second);
    if (ready) Install(pair.first, *pair.second);
    return ready;
  });
}

Lease Registry::Claim(OpeningPtr& pending) {
  if (pending->future.valid()) return nullptr;
  const OpeningPtr opening = std::exchange(pending, nullptr);
  if (opening->error) throw Error(*opening->error);
  return opening->model;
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
    std::erase(open_, &entry);
    entry.closing.emplace_back(std::exchange(entry.open, nullptr));
  }
  std::erase_if(entry.closing, [](const auto& model) { return model.expired(); });
}

void Registry::CloseAdaptersOf(const std::string& base) {
  for (Entry* entry : std::vector(open_)) {
    const AdapterModel* adapter = entry->open->description().as_adapter();
    if (adapter != nullptr && adapter->conventions && adapter->base_name == base)
      Close(*entry, "its base has been loaded again");
  }
}

Lease Registry::Complete(Lease model, Pending& pending) {
  if (model && model->embedded_adapter()) return std::make_shared<Model>(model, model->embedded_adapter());
  if (!model || model->description().adapter() == nullptr) return model;
  Lease base;
  try {
    base = AcquireOwn(model->description().as_adapter()->base_name, pending.opening);
  } catch (const Error& error) {
    FailOfBase(model->name(), error);
  }
  if (base && base->embedded_adapter())
    FailFile("the adapter's base, {}, has another adapter in its folder", Quoted(base->name()));
  if (base) return std::make_shared<Model>(std::move(base), std::move(model));
  pending.adapter = std::move(model);
  return nullptr;
}

Lease Registry::Acquire(const std::string& name, Pending& pending) {
  return Complete(pending.adapter ? std::move(pending.adapter) : AcquireOwn(name, pending.opening), pending);
}

Lease Registry::Load(const std::string& name, const Path& path, const std::optional<Settings>& options,
                     Pending& pending) {
  return Complete(
      pending.adapter ? std::move(pending.adapter) : LoadOwn(name, path, options, pending.opening), pending);
}

Lease Registry::AcquireOwn(const std::string& asked, OpeningPtr& pending) {
  if (pending) return Claim(pending);
  const std::string name = Resolve(asked);
  const Registration registration = store_.Get(name);
  ModelFolder folder;
  try {
    folder = Catalog().Locate(name, registration);
  } catch (const Error&) {
    if (HasSeen(name)) Close(EntryOf(name), "its folder is gone");
    throw;
  }
  Entry& entry = EntryOf(name);
  if (registration.unloaded) FailFile("model {} is unloaded; load it to serve it again", Quoted(name));
  if (entry.open && !IsCurrent(*entry.open, folder)) {
    Close(entry, "its files have changed");
  }
  if (entry.open) return Use(entry);
  const auto found = openings_.find(name);
  if (found == openings_.end()) {
    pending = BeginOpening(name, folder, registration.options);
  } else if (!found->second->registration) {  // The failure of a load call would not be this request's.
    pending = found->second;
  }
  return nullptr;
}

Lease Registry::LoadOwn(const std::string& asked, const Path& path, const std::optional<Settings>& options,
                        OpeningPtr& pending) {
  if (pending) return Claim(pending);
  const std::string name = path.empty() ? Resolve(asked) : asked;
  CheckModelName(name);
  if (openings_.contains(name)) return nullptr;
  const Registration before = store_.Get(name);
  const Registration next{path.empty() ? before.path : std::filesystem::absolute(path),
                          options.value_or(before.options)};
  if (!next.path.empty() && !IdentifyFile(next.path)) {
    Fail(ErrorCode::kNotFound, "there is no folder or file {} on the daemon's machine",
         Quoted(next.path.native()));
  }
  const ModelFolder folder = Catalog().Locate(name, next);
  const Lease model = HasSeen(name) ? EntryOf(name).open : nullptr;
  if (model && next == before && IsCurrent(*model, folder)) return Use(EntryOf(name));
  pending = BeginOpening(name, folder, next.options);
  pending->registration = next;
  return nullptr;
}

std::optional<Registry::Closing> Registry::Unload(const std::string& asked) {
  const std::string name = Resolve(asked);
  if (openings_.contains(name)) return std::nullopt;
  Registration registration = store_.Get(name);
  if (!HasSeen(name)) Catalog().Locate(name, registration);
  registration.unloaded = true;
  Register(name, registration);
  Entry& entry = EntryOf(name);
  Close(entry, "it is unloaded");
  return entry.closing;
}

std::optional<Registry::Closing> Registry::Evict(const std::string& asked) {
  const std::string name = Resolve(asked);
  if (openings_.contains(name)) return std::nullopt;
  if (!HasSeen(name)) Catalog().Locate(name, store_.Get(name));
  Entry& entry = EntryOf(name);
  Close(entry, "it is evicted");
  return entry.closing;
}

RegistryView Registry::View(bool with_layers) const {
  RegistryView view{.catalog = Catalog()};
  for (const auto& [name, entry] : entries_) {
    if (const Model* open = entry.open.get()) {
      ModelListing& listing = view.known[name];
      listing.state = ModelListing::State::kLoaded;
      listing.resident_bytes = open->weights().ResidentBytes();
      listing.device = open->device_name();
      listing.dtype = open->description().dtype_name;
      if (open->kind() != ModelKind::kProgram) listing.task = open->network().task;
      if (with_layers) listing.layers = open->weights().LocateLayers();
    } else if (!entry.problem.empty()) {
      view.known[name] = {.state = ModelListing::State::kFailed, .problem = entry.problem};
      if (entry.problem_in_files) view.failed_in_files.insert(name);
    }
  }
  for (const auto& [name, opening] : openings_) {
    const std::optional<double> converted = derived_.ProgressOf(name);
    if (!converted) continue;
    view.known[name].converted = converted;
    if (opening->registration) view.arriving.try_emplace(name, opening->registration->path);
  }
  return view;
}

std::future<ModelSurvey::Problems> Registry::Survey() {
  std::map<std::string, Path> good;
  for (const Entry* entry : open_) {
    const Model& model = *entry->open;
    // An open adapter is only as good as its base.
    if (model.description().adapter() == nullptr && !model.Stale()) good[model.name()] = model.folder().path;
  }
  return survey_.Begin(Catalog(), std::move(good));
}

int64_t Registry::RoomFor(const Model& model, DeviceId device) const {
  const DeviceMemory memory = memory_.Snapshot(device);
  return memory.budget.bytes - memory.committed_for(Lifetime::kStanding) - model.held_bytes(device) -
         StayingBytes(device, &model);
}

int64_t Registry::StayingBytes(DeviceId device, const Model* except) const {
  int64_t bytes = 0;
  for (const Entry* entry : open_) {
    const Model* open = entry->open.get();
    const bool excepted =
        except != nullptr && (open == except || open == except->base() || open == except->adapter());
    if (!excepted && open->stays()) bytes += open->held_bytes(device);
  }
  return bytes;
}

void Registry::ReleaseIdle(DeviceId device) {
  for (Entry* entry : std::vector(open_)) {
    if (!entry->idle() || entry->open->held_bytes(device) == 0) continue;
    if (entry->closable()) {
      Close(*entry, "its memory is wanted");
    } else {
      entry->open->weights().Release();
    }
  }
}

Clock::time_point Registry::CloseIdle(Clock::time_point now) {
  Clock::time_point next = Clock::time_point::max();
  int64_t closable = 0;
  for (Entry* entry : std::vector(open_)) {
    if (!entry->idle()) continue;
    const Clock::time_point since = entry->idle_since.value_or(now);
    entry->idle_since = since;
    if (const auto timeout = entry->open->options().idle_timeout) {
      if (since + *timeout <= now) {
        Close(*entry, "it has been idle");
        continue;
      }
      next = std::min(next, since + *timeout);
    }
    if (entry->closable()) ++closable;
  }
  const int64_t budget = memory_.Snapshot().budget.bytes;
  const auto too_large = [&] {
    int64_t unpaged = 0;
    for (const Entry* entry : open_) unpaged += entry->closable() ? entry->open->unpaged_bytes() : 0;
    return Reclaimable(kHost) - unpaged > budget / kBudgetPerIdleByte ||
           unpaged > budget / kBudgetPerUnpagedByte;
  };
  for (; closable > kMostIdleModels || (closable > 1 && too_large()); --closable) Reclaim(1, kHost);
  return next;
}

int64_t Registry::Reclaimable(DeviceId device) const {
  int64_t bytes = 0;
  std::set<const Tokenizer*> counted;
  for (const Entry* entry : open_) {
    if (!entry->closable()) continue;
    bytes += entry->open->held_bytes(device);
    const Tokenizer* tokenizer = device == kHost ? entry->open->tokenizer() : nullptr;
    if (tokenizer != nullptr && !counted.insert(tokenizer).second) bytes -= tokenizer->bytes();
  }
  return bytes;
}

bool Registry::Reclaim(int64_t /*bytes*/, DeviceId device) {
  Entry* oldest = nullptr;
  for (Entry* entry : open_) {
    if (entry->closable() && entry->open->held_bytes(device) > 0 &&
        (oldest == nullptr || entry->last_use < oldest->last_use))
      oldest = entry;
  }
  if (oldest != nullptr) Close(*oldest, "its memory is wanted");
  return oldest != nullptr;
}

// Between steps the weight window's commitment covers the charge, so an unload at worst waits for one to end.
void Registry::Register(const std::string& name, const Registration& registration) {
  const int64_t bytes = store_.rewrite_bytes();
  const Reservation rewriting = hooks_.idle(kHost)
                                    ? memory_.Charge(Purpose::kMetadata, bytes)
                                    : memory_.Reserve(Purpose::kMetadata, Lifetime::kRequest, bytes);
  store_.Set(name, registration);
}

}  // namespace ballast
