#pragma once

#include <functional>
#include <memory>

#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"
#include "core/tasks/job_services.h"
#include "core/tasks/span_requests.h"

namespace ballast {

// The caller outlives the job. `send` is called on the scheduler's thread.
std::unique_ptr<Job> MakeSpanJob(const JobServices& services, SpanRequest request, Caller& caller,
                                 std::function<void(FoundSpans)> send);

}  // namespace ballast
