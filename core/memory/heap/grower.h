#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace ballast {

// A thread that makes room on behalf of threads that wait inside an allocator. Reclaiming frees memory, takes
// locks and writes files, none of which is safe on a stack that is in the middle of a library's allocation.
// It acts for the thread that made it. Thread-safe.
class Grower {
 public:
  Grower();
  Grower(const Grower&) = delete;
  Grower& operator=(const Grower&) = delete;
  ~Grower();

  // Runs `action`, which must not throw, and waits for it. Callers take turns.
  void Run(const std::function<void()>& action);

 private:
  void Serve();

  std::mutex turn_;  // Held by the caller whose action it is.
  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* action_ = nullptr;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ballast
