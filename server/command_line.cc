#include "server/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "core/base/error.h"
#include "core/os/process.h"

namespace ballast {
namespace {

std::string VariableOf(std::string_view key) {
  std::string name = "BALLAST_";
  for (const char c : key) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

std::vector<std::string_view> KeyNames() {
  std::vector<std::string_view> names;
  for (const ConfigKey& key : ConfigKeys()) names.push_back(key.name);
  return names;
}

GivenSettings ReadFile(const Path& path) {
  GivenSettings given;
  given.settings = ReadConfigurationFile(path, KeyNames(), given.models);
  for (const ConfigKey& key : ConfigKeys()) {
    const auto found = given.settings.find(key.name);
    if (found == given.settings.end()) continue;
    given.from_file.insert(found->first);
    if (!key.is_path()) continue;
    for (std::string& value : found->second) {
      if (!value.empty() && !value.starts_with("~/")) value = path.parent_path() / value;
    }
  }
  return given;
}

// The place for a key's values, emptied of the file's.
std::vector<std::string>& Override(GivenSettings& given, const ConfigKey& key) {
  const std::string name(key.name);
  given.from_file.erase(name);
  return given.settings[name] = {};
}

void ApplyVariables(GivenSettings& given) {
  for (const ConfigKey& key : ConfigKeys()) {
    const std::optional<std::string> value = Environment(VariableOf(key.name));
    if (!value) continue;
    std::vector<std::string>& values = Override(given, key);
    if (!key.is_list()) {
      values.push_back(*value);
      continue;
    }
    for (const auto item : std::views::split(*value, ','))
      values.emplace_back(Trimmed({item.begin(), item.end()}));
  }
}

}  // namespace

std::optional<GivenSettings> GatherSettings(int argc, const char* const* argv) {
  CLI::App app("Serves many models within one hard memory budget.", "ballastd");
  app.set_version_flag("--version", "ballastd " BALLAST_VERSION);
  app.footer(
      "Example:\n  ballastd --models ./models --memory 2GiB\n\n"
      "Each flag is also a key of the --config file and a variable, like BALLAST_MAX_QUEUE.\nA flag beats a "
      "variable, which beats the file.");
  std::string file = Environment("BALLAST_CONFIG").value_or("");
  app.add_option("--config", file, "A YAML file of settings.")->option_text("FILE");
  for (const ConfigKey& key : ConfigKeys()) {
    const std::string flag = Format("--{}", key.name);
    const std::string help(key.help);
    if (key.form == ConfigKey::Form::kSwitch) {
      app.add_flag(flag, help);
    } else {
      app.add_option(flag, help)->option_text(std::string(key.placeholder))->take_all();
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ExtrasError& error) {
    const std::vector<std::string> extra = app.remaining();
    if (extra.empty() || !extra[0].starts_with("--")) FailArgument("{}; see ballastd --help", error.what());
    const std::string name = extra[0].substr(2, extra[0].find('=') - 2);
    FailArgument("there is no flag {}; {}", Quoted("--" + name), Suggestion(name, KeyNames()));
  } catch (const CLI::ParseError& error) {
    FailArgument("{}; see ballastd --help", error.what());
  }

  GivenSettings settings = file.empty() ? GivenSettings() : ReadFile(file);
  ApplyVariables(settings);
  for (const ConfigKey& key : ConfigKeys()) {
    const std::vector<std::string>& given = app.get_option(Format("--{}", key.name))->results();
    if (!given.empty()) Override(settings, key) = key.is_list() ? given : std::vector{given.back()};
  }
  return settings;
}

}  // namespace ballast
