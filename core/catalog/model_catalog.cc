#include "core/catalog/model_catalog.h"

#include <algorithm>
#include <system_error>

#include "core/base/error.h"

namespace ballast {

Registration ModelCatalog::RegistrationOf(const std::string& name) const {
  return RegistryStore::Find(*registrations_, name);
}

std::optional<ModelFolder> ModelCatalog::Find(const std::string& name) const {
  const Path path = RegistrationOf(name).path;
  if (!path.empty()) return ResolveModelFolder(path);
  const std::optional<FoundModel> found = FindModel(roots_, name);
  return found ? std::optional(found->folder) : std::nullopt;
}

// A name that has been loaded or unloaded stays its own, even when its folder gains a second GGUF.
std::string ModelCatalog::OwnName(const std::string& name) const {
  if (registrations_->contains(name)) return name;
  const std::optional<FoundModel> found = FindModel(roots_, name);
  return found ? found->name : name;
}

ModelFolder ModelCatalog::Locate(const std::string& name, const Registration& registration) const {
  if (!registration.path.empty()) return ResolveOneModel(registration.path);
  if (const std::optional<FoundModel> found = FindModel(roots_, name)) return found->folder;
  FailNotServed(roots_, name);
}

std::map<std::string, ModelFolder> ModelCatalog::Folders() const {
  std::map<std::string, ModelFolder> folders = ListModels(roots_);
  for (const auto& [name, registration] : *registrations_) {
    if (const std::optional<ModelFolder> folder = Find(name)) folders[name] = *folder;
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
  auto description = std::make_shared<ModelDescription>(folder, options, memory);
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
    base.emplace(Locate(base_name, registration).path, registration.options, memory);
  } catch (const Error& error) {
    FailOfBase(name, error);
  }
  description->Adapt(*base, base_name, memory);
  return description;
}

ModelDescription ModelCatalog::Inspect(const std::string& name, const Settings& options,
                                       MemoryManager& memory) const {
  const auto read = [&](const std::string& model, const Settings& more) {
    Registration registration = RegistrationOf(model);
    for (const auto& [key, values] : more) registration.options[key] = values;
    return ModelDescription(Locate(model, registration).path, registration.options, memory);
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
