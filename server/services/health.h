#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "server/rpc/method.h"

namespace ballast {

// Whether the daemon takes requests, for every way of asking. Thread-safe.
class Health {
 public:
  enum class Phase : uint8_t { kStarting, kReady, kStopping };

  // Adds gRPC's health service.
  void AddMethods(MethodTable& methods);

  // Tells the watchers, and at kStopping ends their calls.
  void Enter(Phase phase);
  bool ready() const { return phase_ == Phase::kReady; }

 private:
  void Watch(const ExchangePtr& exchange, bool known);

  std::atomic<Phase> phase_ = Phase::kStarting;
  std::mutex mutex_;                                    // Held to change the phase, and to use the watchers.
  std::vector<std::pair<ExchangePtr, bool>> watchers_;  // Each with whether its service exists.
};

}  // namespace ballast
