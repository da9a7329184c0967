#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/formats/settings_file.h"

namespace ballast {

// Goes through a YAML file of settings, and keeps its place, so that whatever is thrown names the line.
class SettingsWalk {
 public:
  using Visit = std::function<void(const std::string& key, const YAML::Node& value)>;

  // Visits the entries at the top of the file. Throws kFailedPrecondition with the file and line.
  void OverFile(const Path& path, const Visit& visit);
  // For a visit to call, on a mapping within its value.
  void OverMapping(const YAML::Node& mapping, const Visit& visit);

 private:
  int line_ = 0;
};

// Adds an entry whose value is one value or a list, unless it is null. Throws kInvalidArgument.
void AddSetting(std::string_view key, const YAML::Node& value, std::span<const std::string_view> known,
                Settings& settings);

}  // namespace ballast
