#include "core/scheduler/work_clock.h"

#include <pthread.h>

#include <utility>

#include "core/kernels/compute_team.h"

namespace ballast {

void WorkClock::AddThisTeam(const std::atomic<bool>& busy) {
  Team team{busy};
  for (const pthread_t thread : ComputeTeam()) pthread_getcpuclockid(thread, &team.clocks.emplace_back());
  const std::scoped_lock lock(mutex_);
  teams_.push_back(std::move(team));
}

std::chrono::nanoseconds WorkClock::Read() {
  const std::scoped_lock lock(mutex_);
  std::chrono::nanoseconds sum{};
  bool stuck = false;
  for (Team& team : teams_) {
    std::chrono::nanoseconds own{};
    for (const clockid_t clock : team.clocks) {
      timespec time{};
      clock_gettime(clock, &time);
      own += std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }
    const bool still = std::exchange(team.counted, own) == own;
    stuck = stuck || (still && team.busy);
    sum += own;
  }
  if (!stuck) sum_ = sum;
  return sum_;
}

}  // namespace ballast
