#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/formats/settings_file.h"
#include "core/os/file.h"

namespace ballast {

// What the last load or unload call said about a name.
struct Registration {
  Path path;  // Empty to look in the model folders.
  Settings options;
  bool unloaded = false;

  bool operator==(const Registration&) const = default;
};

// The registrations, kept in the state folder so that they outlast the process. Not thread-safe.
class RegistryStore {
 public:
  using Registrations = std::map<std::string, Registration, std::less<>>;

  // Creates and locks the folder; with an empty path nothing is stored. Throws kFailedPrecondition if another
  // daemon has it, or its file is damaged or from a later release.
  explicit RegistryStore(const Path& folder);

  // As they are now. A later Set() leaves them as they are.
  std::shared_ptr<const Registrations> all() const { return registrations_; }

  // The default for a name that has none.
  static Registration Find(const Registrations& registrations, std::string_view name);
  Registration Get(std::string_view name) const { return Find(*registrations_, name); }

  // It is on disk when this returns. If it throws, nothing has changed.
  void Set(const std::string& name, const Registration& registration);
  // What Set() takes meanwhile, for a copy of the registrations, their JSON and its text.
  int64_t rewrite_bytes() const { return 20 * text_bytes_; }

 private:
  Path file_;
  Descriptor lock_;
  int64_t text_bytes_ = 0;
  std::shared_ptr<const Registrations> registrations_ = std::make_shared<Registrations>();
};

}  // namespace ballast
