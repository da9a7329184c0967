#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"
#include "core/tasks/errand_job.h"
#include "core/tasks/job_services.h"
#include "core/tasks/tune/micro_batch.h"
#include "core/tasks/tune/tune_request.h"
#include "core/tasks/tune/tuning_folder.h"

namespace ballast {

struct TuningServices {
  TuningFolder folder;
  CpuSetup cpu;
  std::function<void()> wake;                     // It is called on any thread.
  std::function<bool()> cpu_idle;                 // Whether the CPU has no step under way.
  ErrandThread data_thread{wake, "tuning-data"};  // It writes uploads, and tokenizes them.
  std::atomic<bool> ended = false;                // Jobs then write a checkpoint, and fail as unavailable.
};

std::unique_ptr<Job> MakeTuneJob(const JobServices& services, TuningServices& tuning, TuningLibrary& library,
                                 TuneRequest request, Caller& caller, std::function<void(TuneProgress)> send);

}  // namespace ballast
