#include "core/catalog/model_catalog.h"

#include <algorithm>
#include <system_error>

#include "core/base/error.h"
#include "core/base/log.h"

namespace ballast {
namespace {

// A key has several spellings.
Settings Overlaid(Settings under, const Settings& over) {
  for (const auto& [key, values] : over)
    std::erase_if(under, [&](const auto& entry) { return FoldedKey(entry.first) == FoldedKey(key); });
  under.insert(over.begin(), over.end());
  return under;
}

}  // namespace

void ModelCatalog::CheckSettings() const {
  const auto note_if_absent = [this](const std::string& name) {
    if (!Find(name))
      Log(LogLevel::kWarning, "{} names the model {}, which is not there yet", settings_->file.native(),
          Quoted(name));
  };
  for (const auto& [alias, model] : aliases()) {
    if (const std::string clash = ClashOf(alias); !clash.empty()) FailFile("{}", clash);
    note_if_absent(model);
  }
  for (const auto& [name, options] : settings_->options) {
    OptionsOf(OwnName(name), {});
    note_if_absent(name);
  }
}

// A registration is never deleted, so to unload a model is the way to free its name.
std::string ModelCatalog::ClashOf(const std::string& name) const {
  if (!aliases().contains(name) || RegistrationOf(name).unloaded) return "";
  const std::optional<ModelFolder> folder = FindOwn(name);
  if (!folder) return "";
  return Format("{}: in 'aliases', {} is also the name of the model at {}; choose another alias",
                settings_->file.native(), Quoted(name), Printable(folder->path.native()));
}

std::string ModelCatalog::Unaliased(const std::string& name) const {
  return aliases().contains(name) && ClashOf(name).empty() ? aliases().at(name) : name;
}

Settings ModelCatalog::OptionsOf(const std::string& name, const Settings& loaded) const {
  const std::string* found = nullptr;
  for (const auto& [written, options] : settings_->options) {
    if (written != name && OwnName(written) != name) continue;
    if (found != nullptr) {
      FailFile("{}: in 'models', {} and {} are the same model; put its options in one entry",
               settings_->file.native(), Quoted(*found), Quoted(written));
    }
    found = &written;
  }
  return found == nullptr ? loaded : Overlaid(settings_->options.at(*found), loaded);
}

Registration ModelCatalog::RegistrationOf(const std::string& name) const {
  return RegistryStore::Find(*registrations_, name);
}

std::optional<ModelFolder> ModelCatalog::Find(const std::string& name) const {
  return FindOwn(Unaliased(name));
}

std::optional<ModelFolder> ModelCatalog::FindOwn(const std::string& name) const {
  const Path path = RegistrationOf(name).path;
  if (!path.empty()) return ResolveModelFolder(path);
  const std::optional<FoundModel> found = FindModel(roots_, name);
  return found ? std::optional(found->folder) : std::nullopt;
}

// A name that has been loaded or unloaded stays its own, even when its folder gains a second GGUF.
std::string ModelCatalog::OwnName(const std::string& name) const {
  std::string meant = Unaliased(name);
  // An alias that is left clashes with a model, and keeps its name so that Read() refuses it.
  if (registrations_->contains(meant) || aliases().contains(meant)) return meant;
  const std::optional<FoundModel> found = FindModel(roots_, meant);
  return found ? found->name : meant;
}

ModelFolder ModelCatalog::Locate(const std::string& name, const Registration& registration) const {
  if (!registration.path.empty()) return ResolveOneModel(registration.path);
  if (const std::optional<FoundModel> found = FindModel(roots_, name)) return found->folder;
  FailNotServed(roots_, name);
}

std::map<std::string, ModelFolder> ModelCatalog::Folders() const {
  std::map<std::string, ModelFolder> folders = ListModels(roots_);
  for (const auto& [name, registration] : *registrations_) {
    if (const std::optional<ModelFolder> folder = FindOwn(name)) folders[name] = *folder;
  }
  return folders;
}

// PEFT records whatever the base was loaded by: a name on the hub, or a path, perhaps of another machine.
std::optional<std::string> ModelCatalog::FindRecorded(const std::string& recorded) const {
  if (Find(recorded)) return OwnName(recorded);
  std::error_code unlike;
  for (const auto& [name, folder] : Folders()) {
    const std::optional<HubSnapshot> snapshot = HubSnapshot::At(folder.path);
    if (std::filesystem::equivalent(folder.path, recorded, unlike)) return name;
    if (snapshot && snapshot->repository() == recorded) return name;
  }
  if (const std::optional<HubSnapshot> snapshot = HubSnapshot::At(recorded))
    return Find(snapshot->repository()) ? std::optional(OwnName(snapshot->repository())) : std::nullopt;

  // A folder keeps its name when it is moved, or mounted in a container. But another owner's repository is
  // another model, and so is a folder that is still there and is not served.
  const bool is_path =
      recorded.starts_with('/') || recorded.starts_with('.') || std::ranges::count(recorded, '/') > 1;
  const std::string last = (Path(recorded) / "").parent_path().filename();
  return is_path && !IdentifyFile(recorded) && Find(last) ? std::optional(OwnName(last)) : std::nullopt;
}

std::string ModelCatalog::BaseOf(const ModelDescription& adapter) const {
  const std::string& chosen = adapter.options.base;
  if (!chosen.empty() && Find(chosen)) return OwnName(chosen);
  const std::string& recorded = adapter.adapter()->trained_on;
  const std::optional<std::string> base = chosen.empty() ? FindRecorded(recorded) : std::nullopt;
  if (!base) {
    FailFile("the adapter's base, {}, is not served; load it, or name another with the option 'base'",
             Quoted(chosen.empty() ? recorded : chosen));
  }

  const std::optional<HubSnapshot> trained_on = HubSnapshot::At(recorded);
  const std::string revision = trained_on ? trained_on->commit() : adapter.adapter()->revision;
  if (revision.empty() || revision == "main") return *base;
  const std::optional<HubSnapshot> served = HubSnapshot::At(Locate(*base, RegistrationOf(*base)).path);
  if (served && served->IsRevision(revision)) return *base;
  FailFile(
      "the adapter is for revision {} of {}, but what is served is {}; load that revision, and name it with "
      "the "
      "option 'base'",
      Quoted(revision), Quoted(*base),
      served ? "commit " + served->commit() : "a folder of unknown revision");
}

std::shared_ptr<ModelDescription> ModelCatalog::Read(const std::string& name, const Path& folder,
                                                     const Settings& options, MemoryManager& memory) const {
  if (aliases().contains(name)) {
    FailFile("{} is an alias of {} in {}, so no model can have that name; rename one of them", Quoted(name),
             Quoted(aliases().at(name)), settings_->file.native());
  }
  auto description = std::make_shared<ModelDescription>(folder, OptionsOf(name, options), memory);
  if (description->script() != nullptr && !trust_.torchscript) {
    FailFile(
        "{} is TorchScript, which runs as code with all the daemon's rights; export the model with "
        "torch.export, "
        "or start ballastd with --trust-torchscript if you trust every such file in its model folders",
        description->files[0]->path().native());
  }
  if (description->adapter() == nullptr) return description;

  const std::string base_name = BaseOf(*description);
  if (base_name == name) description->adapter()->Bind(Network(), base_name);
  const Registration registration = RegistrationOf(base_name);
  std::optional<ModelDescription> base;
  try {
    base.emplace(Locate(base_name, registration).path, OptionsOf(base_name, registration.options), memory);
  } catch (const Error& error) {
    FailOfBase(name, error);
  }
  description->Adapt(*base, base_name, memory);
  return description;
}

ModelDescription ModelCatalog::Inspect(const std::string& name, const Settings& options,
                                       MemoryManager& memory) const {
  const auto read = [&](const std::string& model, const Settings& more) {
    const Registration registration = RegistrationOf(model);
    return ModelDescription(Locate(model, registration).path,
                            OptionsOf(model, Overlaid(registration.options, more)), memory);
  };
  ModelDescription own = read(OwnName(name), options);
  return own.adapter() != nullptr ? read(BaseOf(own), {}) : std::move(own);
}

void FailOfBase(std::string_view adapter, const Error& error) {
  const bool of_files = error.code() == ErrorCode::kNotFound || error.code() == ErrorCode::kInvalidArgument;
  Fail(of_files ? ErrorCode::kFailedPrecondition : error.code(), "the base of adapter {}: {}",
       Quoted(adapter), error.what());
}

}  // namespace ballast
