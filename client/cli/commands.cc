#include "client/cli/commands.h"

#include "core/base/units.h"

namespace ballast {

Client GlobalOptions::Connect() const {
  return Client(server, timeout.empty() ? std::nullopt : std::optional(ParseDuration(timeout)));
}

std::string LastWord(std::string_view enum_name) {
  return Lowercase(enum_name.substr(enum_name.rfind('_') + 1));
}

}  // namespace ballast
