#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "core/base/worker.h"
#include "server/stats/request_summary.h"

namespace ballast {

// Writes a line for each request that has ended. It has a thread of its own, so that no request waits for
// standard error. Thread-safe.
class RequestLog {
 public:
  RequestLog() = default;
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  // Writes what is left.
  ~RequestLog();

  // If too many lines are waiting to be written, this one is only counted.
  void Add(RequestSummary request);

 private:
  void Write(const RequestSummary& request);
  void Advise(const std::string& model, const PagingAdvice& advice);

  std::atomic<int64_t> unwritten_ = 0;
  std::atomic<int64_t> dropped_ = 0;
  std::map<std::string, Clock::time_point> quiet_until_;  // By model. Only the writer's thread uses it.
  Worker writer_{1, [] {}, "request log"};
};

}  // namespace ballast
