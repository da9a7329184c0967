#include "core/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <memory>

#include "core/base/log_fields.h"

namespace ballast {
namespace {

struct Destination {
  spdlog::logger logger{"ballast", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  LogFormat format = LogFormat::kText;
};

Destination& TheLog() {
  static Destination destination;
  return destination;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels[static_cast<size_t>(level)];
}

// Keeps a message on its line, and in JSON inside its string.
std::string Escaped(std::string_view message, LogFormat format) {
  std::string out;
  for (const char c : Printable(message)) {
    if (format == LogFormat::kJson && (c == '"' || c == '\\')) out += '\\';
    out += c;
  }
  return out;
}

}  // namespace

void ConfigureLog(LogLevel level, LogFormat format) {
  Destination& log = TheLog();
  log.format = format;
  log.logger.set_level(ToSpdlog(level));
  log.logger.set_pattern(format == LogFormat::kJson ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                                                    : "%Y-%m-%dT%H:%M:%S.%eZ %l: %v",
                         spdlog::pattern_time_type::utc);
}

bool LogEnabled(LogLevel level) { return TheLog().logger.should_log(ToSpdlog(level)); }

void LogFields(LogLevel level, std::string_view message, std::span<const LogField> fields) {
  const LogFormat format = TheLog().format;
  std::string line = Escaped(message, format);
  if (format == LogFormat::kJson) line = Format(R"("message":"{}")", line);
  for (const auto& [name, value, type] : fields) {
    if (format == LogFormat::kText) {
      line += Format(" {}={}", name, type == LogField::Type::kText ? Quoted(value) : value);
    } else if (type == LogField::Type::kNumber) {
      line += Format(R"(,"{}":{})", name, value);
    } else {
      line += Format(R"(,"{}":"{}")", name, Escaped(value, format));
    }
  }
  TheLog().logger.log(ToSpdlog(level), spdlog::string_view_t(line));
}

void LogLine(LogLevel level, std::string_view message) { LogFields(level, message, {}); }

}  // namespace ballast
