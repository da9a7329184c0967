#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "core/formats/settings_file.h"

namespace ballast {

// What the daemon's configuration file says of single models, which need not be there yet.
struct ModelSettings {
  Path file;
  std::map<std::string, Settings> options;  // By any of a model's names, but never by an alias.
  // Each stands for a name that is no alias, so that none can loop.
  std::map<std::string, std::string> aliases;
};

// ReadSettingsFile() for the daemon's own. Its `aliases`, and the entries of `models` that are not folders,
// go to `models`.
Settings ReadConfigurationFile(const Path& path, std::span<const std::string_view> known,
                               ModelSettings& models);

}  // namespace ballast
