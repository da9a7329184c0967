#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/catalog/registry.h"
#include "core/scheduler/job.h"
#include "core/tasks/job_services.h"
#include "core/tasks/requests.h"

namespace ballast {

// What every kind of request checks before it starts.

// Null while the model is being opened.
Lease AcquireVersion(Registry& registry, const ModelRef& model, Registry::Pending& pending);

// Also throws kInvalidArgument if it is of another kind.
Lease AcquireKind(Registry& registry, const ModelRef& model, ModelKind kind, Registry::Pending& pending);

// For messages: what a model does, and the request that has it do so.
std::string_view DescribeUse(const Model& model);

// Throws kResourceExhausted, saying `what` needs how much, if a step and `own` bytes more on the host can
// never fit.
void RequireRoom(const JobServices& services, const Model& model, const StepRoom& step, int64_t own,
                 std::string_view what, std::string_view advice);

// For a request with that many `steps`, which holds `own` bytes on the host beside them.
Job::Demand DemandOf(const JobServices& services, const Model& model, const StepRoom& step, int64_t own,
                     int64_t steps);

// Throws kInvalidArgument if the model has none.
const Tokenizer& TokenizerOf(const Model& model);

// Throws kInvalidArgument for a value that is not from 0 to `limit` - 1.
void CheckIds(std::span<const int32_t> ids, int64_t limit, std::string_view what, std::string_view range);

}  // namespace ballast
