#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/engine/jobs.h"
#include "core/engine/tune_request.h"
#include "core/tune/tuning_folder.h"

namespace ballast {

struct TuningServices {
  TuningFolder folder;
  CpuSetup cpu;
  std::function<void()> wake;       // It is called on any thread.
  std::atomic<bool> ended = false;  // Jobs then write a checkpoint, and fail as unavailable.
};

std::unique_ptr<Job> MakeTuneJob(const JobServices& services, TuningServices& tuning, TuneRequest request,
                                 Caller& caller, std::function<void(TuneProgress)> send);

}  // namespace ballast
