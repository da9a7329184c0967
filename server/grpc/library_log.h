#pragma once

namespace ballast {

// Sends what gRPC and Protobuf log to the daemon's own log, at debug level unless it is fatal: they report
// faults of clients, which are answered anyway. Call it once, before either is used.
void CaptureLibraryLogs();

}  // namespace ballast
