#pragma once

// What the engine and housekeeping are wired with, until they name the headers below.

#include "core/tasks/embed/embed_job.h"
#include "core/tasks/generate/generate_job.h"
#include "core/tasks/job_services.h"
#include "core/tasks/program/infer_job.h"
#include "core/tasks/program/program_executor.h"
#include "core/tasks/request_checks.h"

namespace ballast {

using Batcher = Lanes;
inline bool StepLane(Lanes& /*lanes*/, std::span<Job* const> /*jobs*/) { return false; }

}  // namespace ballast
