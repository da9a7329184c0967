#include "server/grpc/library_log.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>

#include "core/base/log.h"

namespace ballast {
namespace {

class Forwarder final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    Log(entry.log_severity() == absl::LogSeverity::kFatal ? LogLevel::kError : LogLevel::kDebug, "{}: {}",
        std::string_view(entry.source_basename()), std::string_view(entry.text_message()));
  }
};

}  // namespace

void CaptureLibraryLogs() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Forwarder());  // For as long as their threads run.
}

}  // namespace ballast
