#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/log.h"
#include "core/engine/engine.h"
#include "core/formats/settings_file.h"
#include "core/memory/budget_rule.h"
#include "server/admission/admission.h"
#include "server/admission/endpoint.h"
#include "server/admission/guard.h"

namespace ballast {

// What the flags, the variables and the configuration file say together.
struct GivenSettings {
  Settings settings;
  std::set<std::string, std::less<>> from_file;  // The keys that nothing overrides.
  ModelSettings models;
};

// ballastd's settings. docs/configuration.md describes each.
struct Config {
  // Interprets settings by key, with defaults for the rest. Throws kInvalidArgument, naming the key.
  static Config From(const GivenSettings& given);

  EngineOptions engine;
  std::vector<std::string> preload;
  std::string instruction_set;  // Empty for the best.
  BudgetRule budget_rule;
  int64_t memory = 0;  // What that gives at the start.
  std::string memory_source;
  Endpoint listen{"127.0.0.1", 8001};
  Endpoint http{"127.0.0.1", 8002};
  Guard guard;
  RequestLimits requests;
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds hang_timeout = std::chrono::seconds(30);
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
};

// One setting: a flag, a key of the configuration file, and a BALLAST_ variable.
struct ConfigKey {
  enum class Form : uint8_t { kValue, kSwitch, kList, kPath, kPathList };

  std::string_view name;
  std::string_view placeholder;
  std::string_view help;
  void (*set)(Config& config, const std::string& value);
  Form form = Form::kValue;

  bool is_list() const { return form == Form::kList || form == Form::kPathList; }
  bool is_path() const { return form == Form::kPath || form == Form::kPathList; }
};

std::span<const ConfigKey> ConfigKeys();

}  // namespace ballast
