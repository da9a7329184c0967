#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/catalog/model_description.h"
#include "core/catalog/registry_store.h"
#include "core/formats/model_folder.h"
#include "core/formats/model_settings.h"

namespace ballast {

// What the daemon's operator allows. No model's own files can grant any of it.
struct ModelTrust {
  bool torchscript = false;
};

// Which name means which files, under the registrations of one moment. It never changes, so any thread may
// use a copy.
class ModelCatalog {
 public:
  ModelCatalog(std::vector<Path> roots, std::shared_ptr<const RegistryStore::Registrations> registrations,
               ModelTrust trust, std::shared_ptr<const ModelSettings> settings)
      : roots_(std::move(roots)),
        registrations_(std::move(registrations)),
        trust_(trust),
        settings_(std::move(settings)) {}

  // Throws kFailedPrecondition if the configuration file is at odds with the models that there are, and logs
  // the names in it that are no model's yet.
  void CheckSettings() const;

  // Nothing if the name is no model's, nor an alias of one.
  std::optional<ModelFolder> Find(const std::string& name) const;
  // The name under which the model that answers to `name` is listed, registered and opened.
  std::string OwnName(const std::string& name) const;
  // Where the name would be under `registration`. Throws kNotFound.
  ModelFolder Locate(const std::string& name, const Registration& registration) const;
  std::map<std::string, ModelFolder> Folders() const;
  Registration RegistrationOf(const std::string& name) const;

  const std::map<std::string, std::string>& aliases() const { return settings_->aliases; }
  // Why a name that is both an alias and a model's is refused, as either could be meant. Else it is empty.
  std::string ClashOf(const std::string& name) const;

  // Reads and validates what is to be served as `name`, and an adapter's base with it. The `options` go
  // over the configuration file's. Throws kFailedPrecondition, or kInvalidArgument for options that do not
  // suit it.
  std::shared_ptr<ModelDescription> Read(const std::string& name, const Path& folder, const Settings& options,
                                         MemoryManager& memory) const;
  // Reads what a name would be opened from, whether it is open, closed or unloaded. For an adapter, that is
  // its base. The `options` go over those that it has.
  ModelDescription Inspect(const std::string& name, const Settings& options, MemoryManager& memory) const;
  // The name of an adapter's base. Throws kFailedPrecondition if that is not served.
  std::string BaseOf(const ModelDescription& adapter) const;

 private:
  // Find() without aliases.
  std::optional<ModelFolder> FindOwn(const std::string& name) const;
  // The name that an alias stands for. Any other name stands for itself.
  std::string Unaliased(const std::string& name) const;
  // The configuration file's options for a model, under the `loaded` ones.
  Settings OptionsOf(const std::string& name, const Settings& loaded) const;
  std::optional<std::string> FindRecorded(const std::string& recorded) const;

  std::vector<Path> roots_;
  std::shared_ptr<const RegistryStore::Registrations> registrations_;
  ModelTrust trust_;
  std::shared_ptr<const ModelSettings> settings_;
};

// Throws what a request for an adapter gets when its base has failed with `error`.
[[noreturn]] void FailOfBase(std::string_view adapter, const Error& error);

}  // namespace ballast
