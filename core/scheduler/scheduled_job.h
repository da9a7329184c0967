#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"
#include "core/scheduler/turns.h"

namespace ballast {

// A job with its caller, and what the scheduler knows of them.
struct ScheduledJob {
  // It could start, given a slot and memory.
  bool in_line() const { return job && admission == Job::Admission::kNeedsRoom; }
  Party party() const { return {caller->owner(), job->demand().model}; }

  std::unique_ptr<Job> job;  // Null once it has finished or moved.
  std::shared_ptr<Caller> caller;
  std::optional<Job::Admission> admission;  // What it last answered.
  bool refused = false;                     // It has found no memory, and none has come since.
  bool refused_alone = false;               // And last time nothing else held any.
  bool passed = false;                      // It started ahead of one that waited for memory.
  int64_t number = 0;                       // How many had started before it.
};

}  // namespace ballast
