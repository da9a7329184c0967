#pragma once

#include <chrono>
#include <memory>

#include "core/base/units.h"
#include "core/os/descriptor.h"
#include "server/admission/admission.h"
#include "server/admission/guard.h"
#include "server/grpc/method.h"
#include "server/stats/request_stats.h"

namespace ballast {

// Serves a table of methods over gRPC, admitting each request before it is read. Thread-safe.
class GrpcServer {
 public:
  // A client that takes longer than `stall_timeout` over one message is cut off, since it holds memory.
  GrpcServer(const MethodTable& methods, const Guard& guard, Admission& admission, RequestStats& stats,
             std::function<void()> wake_engine, Clock::duration stall_timeout);
  // Cancels the calls that are left. Stop the engine first.
  ~GrpcServer();

  // Calls a unary method with an empty request from inside the process, so that the transport's code is
  // resident before the runtime is measured. It needs no key, so call it before Open().
  void WarmUp(const std::string& path);
  void Open(Descriptor listener);

  // Refuses new calls as unavailable, and lets those that have begun go on.
  void Drain();
  // False if calls are left after `timeout`.
  bool AwaitIdle(Clock::duration timeout);

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace ballast
