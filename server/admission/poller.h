#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <mutex>
#include <set>

#include "core/os/descriptor.h"

namespace ballast {

// Tells the one thread that owns many sockets which to attend to. Each is known by a key. Only that thread
// calls Next(); the rest is thread-safe.
class Poller {
 public:
  static constexpr uint64_t kNoKey = 0;
  static constexpr uint64_t kListenerKey = 1;
  static constexpr std::chrono::milliseconds kForever{-1};

  struct Event {
    uint64_t key = kNoKey;
    bool hung_up = false;    // The other end will send no more.
    bool dismissed = false;  // It is to be closed now.
  };

  Poller();

  // A socket is reported when it becomes readable or writable, and not again while it stays so. Throws
  // kUnavailable.
  void Watch(int fd, uint64_t key) const;
  // Has that key reported in its turn.
  void Wake(uint64_t key);
  // Has it reported before any other.
  void Dismiss(uint64_t key);

  // Its key may be kNoKey, as when the time is up, or that of a socket that has been closed since.
  Event Next(std::chrono::milliseconds timeout);

 private:
  void Gather(std::chrono::milliseconds timeout);

  Descriptor epoll_;
  Descriptor bell_;
  std::deque<Event> gathered_;

  std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  std::set<uint64_t> woken_;
  std::set<uint64_t> dismissed_;
};

}  // namespace ballast
