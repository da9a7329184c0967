#pragma once

#include <functional>
#include <memory>

#include "core/base/worker.h"
#include "core/scheduler/job.h"

namespace ballast {

// A thread that serves jobs which wait for the disk, one at a time.
struct ErrandThread {
  ErrandThread(const std::function<void()>& wake, const char* name) : worker(1, wake, name) {}

  Worker worker;
  bool taken = false;  // Only the scheduler's thread uses it.
};

// Called on the scheduler's thread. It returns the work for the other thread, or null if it awaits something.
// What that work captures is destroyed on the scheduler's.
using ErrandPlan = std::function<std::function<void()>()>;

// Calls `plan` once the thread is free, so that what the work is told is fresh, and those who wait hold
// nothing. If either throws kNoRoom, the job waits for room and plans again.
std::unique_ptr<Job> MakeErrandJob(ErrandThread& thread, ErrandPlan plan);

}  // namespace ballast
