#include "core/base/worker.h"

#include <pthread.h>

#include <utility>

namespace ballast {

Worker::Worker(int threads, const std::function<void()>& done, const char* name) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, done, name](const std::stop_token& stop) {
      pthread_setname_np(pthread_self(), name);
      Work(stop, done);
    });
  }
}

void Worker::Work(const std::stop_token& stop, const std::function<void()>& done) {
  std::unique_lock lock(mutex_);
  while (posted_.wait(lock, stop, [this] { return !tasks_.empty(); }) && !stop.stop_requested()) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    done();
    lock.lock();
  }
}

void Worker::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

void Worker::Stop() {
  for (std::jthread& thread : threads_) thread.request_stop();
  threads_.clear();
}

}  // namespace ballast
