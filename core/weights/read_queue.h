#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "core/base/units.h"
#include "core/os/scattered_file.h"

namespace ballast {

// Runs reads on threads of its own, in the order of asking and several at once, since a disk is only busy
// with several in flight. Thread-safe.
class ReadQueue {
 public:
  static constexpr int kThreads = 8;
  static constexpr int64_t kBytes = kThreads * 32 * kKiB;  // What their stacks come to.

  // As ScatteredFile::Read() takes it. It stays in place from Submit() until Await() or Withdraw().
  struct Read {
    enum class State : uint8_t { kIdle, kQueued, kRunning };

    const ScatteredFile* file = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
    std::byte* room = nullptr;
    State state = State::kIdle;
    std::exception_ptr failure;
  };

  ReadQueue();

  void Submit(std::span<Read> reads);
  // Returns once it is done, or throws what it did.
  void Await(Read& read);
  // Drops those that have not begun, and waits for the others.
  void Withdraw(std::span<Read> reads);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void Run(Lock& lock, Read& read);
  void Serve(const std::stop_token& stop);

  std::mutex mutex_;  // Guards the queue, and each read's state.
  std::condition_variable_any wanted_;
  std::condition_variable finished_;
  std::deque<Read*> queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace ballast
