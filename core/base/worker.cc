#include "core/base/worker.h"

#include <utility>

namespace ballast {

Worker::Worker(std::function<void()> done)
    : thread_([this, done = std::move(done)](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (posted_.wait(lock, stop, [this] { return !tasks_.empty(); }) && !stop.stop_requested()) {
          std::function<void()> task = std::move(tasks_.front());
          tasks_.pop_front();
          lock.unlock();
          std::exchange(task, nullptr)();
          done();
          lock.lock();
        }
      }) {}

void Worker::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

void Worker::Stop() {
  thread_.request_stop();
  if (thread_.joinable()) thread_.join();
}

}  // namespace ballast
