#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "core/base/units.h"

namespace ballast {

// The thread that computes on one device. It takes one order at a time, from one other thread, and then
// waits. It can also be asked to wait in the middle of an order, at its next LetOthersPass(). It then takes
// other orders, on top of that one, until it is told to resume.
class DeviceWorker {
 public:
  // `waits` is called on its thread whenever it begins to wait.
  explicit DeviceWorker(std::function<void()> waits);
  // It has no order left.
  ~DeviceWorker();

  // Whether it is waiting. If so, all that it has written may be read.
  bool waiting() const { return !busy_; }
  const std::atomic<bool>& busy() const { return busy_; }
  void AwaitWaiting() const;
  std::thread::id id() const { return thread_.get_id(); }

  // These two are for a worker that is waiting. The order does not throw.
  void Give(std::function<void()> order);
  void Resume() { Give(nullptr); }

  // It is to pause once that time has come. Clock::time_point::max() takes that back, and so does any order.
  void PauseFrom(Clock::time_point time) { pause_from_ = time; }

 private:
  void BeginWaiting();
  // Returns when it is told to resume.
  void TakeOrders();

  const std::function<void()> waits_;
  std::atomic<Clock::time_point> pause_from_ = Clock::time_point::max();

  mutable std::mutex mutex_;  // Guards `order_`, and is held to change `busy_`.
  mutable std::condition_variable changed_;
  std::atomic<bool> busy_ = false;
  std::function<void()> order_;

  std::thread thread_;
};

}  // namespace ballast
