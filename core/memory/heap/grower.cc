#include "core/memory/heap/grower.h"

#include "core/base/acting_thread.h"

namespace ballast {

Grower::Grower()
    : thread_([this, principal = ActingThread()] {
        ActingThread() = principal;
        Serve();
      }) {}

Grower::~Grower() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Grower::Run(const std::function<void()>& action) {
  const std::scoped_lock turn(turn_);
  std::unique_lock lock(mutex_);
  action_ = &action;
  changed_.notify_all();
  changed_.wait(lock, [this] { return action_ == nullptr; });
}

void Grower::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || action_ != nullptr; });
    if (stopping_) return;
    lock.unlock();
    (*action_)();
    lock.lock();
    action_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace ballast
