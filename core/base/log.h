#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/format.h"

namespace ballast {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

// Sends the log to standard error, one line an event. Call it before any thread starts.
void ConfigureLog(LogLevel level, LogFormat format);

bool LogEnabled(LogLevel level);
void LogLine(LogLevel level, std::string_view message);

template <typename... Args>
void Log(LogLevel level, std::format_string<const Args&...> pattern, const Args&... args) {
  if (LogEnabled(level)) LogLine(level, Format(pattern, args...));
}

}  // namespace ballast
