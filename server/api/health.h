#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "server/grpc/method.h"

namespace ballast {

// Whether the daemon takes requests, for every way of asking. Thread-safe.
class Health {
 public:
  enum class Phase : uint8_t { kStarting, kReady, kStopping };

  // Adds gRPC's health service.
  void AddMethods(MethodTable& methods);

  // Tells the watchers, and at kStopping ends their calls.
  void Enter(Phase phase);
  // A scheduler that is stuck, or a GPU that is lost, fails every check, so that the daemon is restarted. It
  // tells the watchers.
  void SetStuck(bool stuck);
  bool live() const { return !stuck_; }
  bool ready() const { return phase_ == Phase::kReady && live(); }

 private:
  void Watch(const ExchangePtr& exchange, bool known);

  std::atomic<bool> stuck_ = false;
  std::atomic<Phase> phase_ = Phase::kStarting;
  std::mutex mutex_;                                    // Held to change the phase, and to use the watchers.
  std::vector<std::pair<ExchangePtr, bool>> watchers_;  // Each with whether its service exists.
};

}  // namespace ballast
