#include "core/scheduler/work_clock.h"

#include <pthread.h>

#include "core/kernels/compute_team.h"

namespace ballast {

WorkClock WorkClock::OfThisTeam() {
  WorkClock team;
  for (const pthread_t thread : ComputeTeam()) pthread_getcpuclockid(thread, &team.clocks_.emplace_back());
  return team;
}

std::chrono::nanoseconds WorkClock::Read() const {
  std::chrono::nanoseconds sum{};
  for (const clockid_t clock : clocks_) {
    timespec time{};
    clock_gettime(clock, &time);
    sum += std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }
  return sum;
}

}  // namespace ballast
