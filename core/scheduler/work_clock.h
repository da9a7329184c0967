#pragma once

#include <chrono>
#include <ctime>
#include <vector>

namespace ballast {

// Adds up the processor time of a thread and of its compute team. A long step moves it, and a deadlock does
// not.
class WorkClock {
 public:
  // Of the calling thread and its team.
  static WorkClock OfThisTeam();

  // Any thread may read it, for as long as those live.
  std::chrono::nanoseconds Read() const;

 private:
  std::vector<clockid_t> clocks_;
};

}  // namespace ballast
