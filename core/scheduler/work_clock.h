#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <list>
#include <mutex>
#include <vector>

namespace ballast {

// Tells a long step from a deadlock, by the processor time of the threads that should be working.
// Thread-safe.
class WorkClock {
 public:
  // Adds the calling thread and its compute team, which live for as long as it is read. While they are
  // `busy`, the clock needs them to move.
  void AddThisTeam(const std::atomic<bool>& busy);

  // All their processor time, as it was when every busy team had last moved.
  std::chrono::nanoseconds Read();

 private:
  struct Team {
    const std::atomic<bool>& busy;
    std::vector<clockid_t> clocks;
    std::chrono::nanoseconds counted{};
  };

  std::mutex mutex_;  // Guards what follows.
  std::list<Team> teams_;
  std::chrono::nanoseconds sum_{};
};

}  // namespace ballast
