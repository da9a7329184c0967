#pragma once

#include <ballast/v1/ballast.pb.h>

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "core/engine/engine.h"
#include "server/grpc/method.h"

namespace ballast {

// The methods of ballast.v1 that report and manage memory. Thread-safe.
class MemoryService {
 public:
  MemoryService(MethodTable& methods, Engine& engine, const RequestStats& stats);

  // Of all that there is to report.
  std::unique_ptr<google::protobuf::Message> Report(bool with_history) const;
  // Ends the watchers' calls, and refuses new ones.
  void Stop();

 private:
  struct Watcher {
    ExchangePtr exchange;
    Clock::duration interval;
    Clock::time_point due;
  };

  void Watch(const ExchangePtr& exchange, double interval_seconds);
  void SendReports(const std::stop_token& stop);

  Engine& engine_;
  const RequestStats& stats_;
  std::mutex mutex_;  // Guards what follows.
  std::condition_variable_any joined_;
  std::list<Watcher> watchers_;
  bool stopped_ = false;
  std::jthread thread_;
};

void FillResidency(const LayerResidency& layer, v1::LayerResidency& out);

}  // namespace ballast
