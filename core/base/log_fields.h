#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/base/log.h"

namespace ballast {

struct LogField {
  enum class Type : uint8_t {
    kNumber,
    kWord,  // One of the daemon's own, with no spaces.
    kText,  // A user's, which is quoted.
  };

  std::string_view name;
  std::string value;
  Type type = Type::kNumber;
};

// An event with figures. In text each follows the message as name=value, and in JSON each is a member.
void LogFields(LogLevel level, std::string_view message, std::span<const LogField> fields);

}  // namespace ballast
