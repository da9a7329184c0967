#include "core/formats/model_settings.h"

#include <set>
#include <vector>

#include "core/base/error.h"
#include "core/formats/model_folder.h"
#include "core/formats/model_options.h"
#include "core/formats/settings_walk.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

// The path starts at the configuration file, since the model's folder may be nobody's to write in.
void LocateTemplate(const Path& folder, std::string& option) {
  if (Lowercase(Trimmed(option)) == "gguf") return;
  const Path path = std::filesystem::absolute(folder / WithHomeExpanded(option)).lexically_normal();
  if (path.extension() != ".jinja" || !IdentifyFile(path))
    FailArgument("option 'chat_template': there is no .jinja file {}", Printable(path.native()));
  option = path;
}

class ConfigurationReader {
 public:
  ConfigurationReader(std::span<const std::string_view> known, ModelSettings& models)
      : known_(known.begin(), known.end()), models_(models) {
    known_.emplace_back("aliases");
  }

  Settings Read() && {
    walk_.OverFile(models_.file, [this](const std::string& written, const YAML::Node& value) {
      const std::string key = KnownKey(written, known_);
      if (value.IsNull()) return;
      if (!seen_.insert(key).second) FailArgument("'{}' is set twice", key);
      if (key == "aliases") {
        ReadAliases(value);
      } else if (key == "models") {
        ReadModels(value);
      } else {
        AddSetting(key, value, known_, settings_);
      }
    });
    return std::move(settings_);
  }

 private:
  // Entries that only give options leave the folders as they are by default, but `[]` means none.
  void ReadModels(const YAML::Node& value) {
    if (!value.IsSequence()) {
      ReadModelsEntry(value);
      return;
    }
    if (value.size() == 0) settings_.try_emplace("models");
    for (const auto& entry : value) ReadModelsEntry(entry);
  }

  void ReadModelsEntry(const YAML::Node& entry) {
    if (entry.IsScalar()) {
      settings_["models"].push_back(entry.Scalar());
      return;
    }
    if (!entry.IsMap()) FailArgument("each entry of 'models' is a folder, or a name with its options");
    walk_.OverMapping(entry, [this](const std::string& name, const YAML::Node& options) {
      try {
        ReadOptions(name, options);
      } catch (const Error& error) {
        FailArgument("in 'models', {}: {}", Quoted(name), error.what());
      }
    });
  }

  void ReadOptions(const std::string& name, const YAML::Node& given) {
    CheckModelName(name);
    if (given.IsNull()) return;
    if (!given.IsMap())
      FailArgument("expected a model's name with its options indented under it, or `NAME: {{top_k: 20}}`");
    if (models_.options.contains(name)) FailArgument("it has two entries");
    Settings& options = models_.options[name];
    walk_.OverMapping(given, [&](const std::string& key, const YAML::Node& value) {
      AddSetting(key, value, ModelOptions::Keys(), options);
      ModelOptions::Check(options);
    });
    if (const auto found = options.find("chat_template"); found != options.end())
      LocateTemplate(models_.file.parent_path(), found->second[0]);
  }

  void ReadAliases(const YAML::Node& value) {
    if (!value.IsMap()) FailArgument("'aliases' takes indented lines of the form `ALIAS: MODEL`");
    walk_.OverMapping(value, [this](const std::string& alias, const YAML::Node& model) {
      try {
        CheckModelName(alias);
        if (!model.IsScalar()) FailArgument("it takes a model's name; options go under 'models'");
        CheckModelName(model.Scalar());
        if (!models_.aliases.emplace(alias, model.Scalar()).second) FailArgument("it is set twice");
      } catch (const Error& error) {
        FailArgument("in 'aliases', {}: {}", Quoted(alias), error.what());
      }
    });
  }

  std::vector<std::string_view> known_;
  ModelSettings& models_;
  SettingsWalk walk_;
  Settings settings_;
  std::set<std::string> seen_;
};

}  // namespace

Settings ReadConfigurationFile(const Path& path, std::span<const std::string_view> known,
                               ModelSettings& models) {
  models.file = path;
  Settings settings = ConfigurationReader(known, models).Read();
  for (const auto& [alias, model] : models.aliases) {
    if (models.aliases.contains(model)) {
      FailFile("{}: in 'aliases', {} stands for {}, which is an alias too; name the model itself",
               path.native(), Quoted(alias), Quoted(model));
    }
    if (models.options.contains(alias)) {
      FailFile("{}: in 'models', {} is an alias, which has no options of its own; give them to {}",
               path.native(), Quoted(alias), Quoted(model));
    }
  }
  return settings;
}

}  // namespace ballast
