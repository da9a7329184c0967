#include "core/scheduler/device_worker.h"

#include <pthread.h>

#include <utility>

#include "core/base/passing.h"
#include "core/base/step_clock.h"
#include "core/kernels/parallel.h"

namespace ballast {

DeviceWorker::DeviceWorker(std::function<void()> waits) : waits_(std::move(waits)) {
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), "worker");
    SetComputeThreads(1);  // The CPU's gets its team as it warms up.
    SetPassingOnThisThread([this] {
      const Clock::time_point from = pause_from_;
      if (from == Clock::time_point::max() || Clock::now() < from) return;
      const StepClock::Interval paused(StepClock::Use::kNone);
      BeginWaiting();
      TakeOrders();
    });
    TakeOrders();
  });
}

DeviceWorker::~DeviceWorker() {
  Resume();
  thread_.join();
}

void DeviceWorker::AwaitWaiting() const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return waiting(); });
}

void DeviceWorker::Give(std::function<void()> order) {
  PauseFrom(Clock::time_point::max());
  {
    const std::scoped_lock lock(mutex_);
    order_ = std::move(order);
    busy_ = true;
  }
  changed_.notify_all();
}

void DeviceWorker::BeginWaiting() {
  {
    const std::scoped_lock lock(mutex_);
    busy_ = false;
  }
  changed_.notify_all();
  waits_();
}

void DeviceWorker::TakeOrders() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !waiting(); });
    const std::function<void()> order = std::exchange(order_, nullptr);
    lock.unlock();
    if (!order) return;
    order();
    BeginWaiting();
  }
}

}  // namespace ballast
