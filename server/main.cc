#include "core/base/error.h"
#include "core/base/log.h"
#include "server/command_line.h"
#include "server/daemon.h"

int main(int argc, char** argv) {
  using namespace ballast;  // NOLINT(google-build-using-namespace)
  ConfigureLog(LogLevel::kInfo, LogFormat::kText);
  try {
    Engine::PrepareProcess();
    const std::optional<Settings> settings = GatherSettings(argc, argv);
    if (!settings) return 0;
    const Config config = Config::From(*settings);
    ConfigureLog(config.log_level, config.log_format);
    RunDaemon(config);
    Log(LogLevel::kInfo, "stopped");
    return 0;
  } catch (...) {
    LogLine(LogLevel::kError, CurrentError().what());
    return 1;
  }
}
