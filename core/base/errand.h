#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "core/base/error.h"
#include "core/base/worker.h"

namespace ballast {

// One piece of work that its owner has a Worker do. The work, with all that it captures, is destroyed on the
// owner's thread, and never while it runs. Declare it below whatever the work uses. Not thread-safe.
class Errand {
 public:
  Errand(Worker& worker, std::function<void()> work);
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  // Waits for work that is running, so an owner that must not wait keeps it until it has ended.
  ~Errand();

  // Once it has, what the work wrote may be read.
  bool ended() const { return *phase_ == Phase::kEnded; }
  // Ends it as cancelled, unless it has begun to run.
  void Withdraw();
  // For one that has ended: throws what the work threw.
  void ThrowIfFailed() const;

 private:
  enum class Phase : uint8_t { kQueued, kRunning, kEnded };

  const std::function<void()> work_;
  std::optional<Error> failure_;
  // The worker's queue shares it, and touches nothing else unless it is still kQueued.
  const std::shared_ptr<std::atomic<Phase>> phase_ = std::make_shared<std::atomic<Phase>>(Phase::kQueued);
};

}  // namespace ballast
