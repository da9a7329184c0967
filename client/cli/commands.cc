#include "client/cli/commands.h"

#include "core/base/units.h"

namespace ballast {

Client GlobalOptions::Connect() const {
  return Client(server, timeout.empty() ? std::nullopt : std::optional(ParseDuration(timeout)));
}

double SecondsAgo(double time) {
  return std::max(
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count() - time, 0.0);
}

std::string LastWord(std::string_view enum_name) {
  return Lowercase(enum_name.substr(enum_name.rfind('_') + 1));
}

}  // namespace ballast
