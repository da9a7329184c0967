#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/catalog/registry.h"
#include "core/scheduler/batcher.h"
#include "core/state/conversations.h"
#include "core/state/state_pool.h"
#include "core/tasks/program/program_executor.h"
#include "core/tasks/requests.h"

namespace ballast {

// What jobs work with, on the scheduler's thread.
struct JobServices {
  MemoryManager& memory;
  Registry& registry;

  Batcher& batcher;
  StatePool& pool;
  ActivationCache& cache;
  StateCache& states;
  Conversations& conversations;
  ProgramExecutor& programs;
};

std::unique_ptr<Job> MakeGenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
                                     std::function<void(GeneratedPiece)> send);
std::unique_ptr<Job> MakeEmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
                                  std::function<void(Embeddings)> send);

std::unique_ptr<Job> MakeInferJob(const JobServices& services, InferRequest request, Caller& caller,
                                  std::function<void(Inference)> send);

// A job that runs its lane's steps itself, where others leave that to the Batcher.
class SteppingJob : public Job {
 public:
  // It is the first of `jobs`.
  virtual void StepLane(std::span<Job* const> jobs) = 0;
};

// The scheduler's hook, for the jobs of one model.
bool StepLane(Batcher& batcher, std::span<Job* const> jobs);

// What requests share.

// Null while the model is being opened.
Lease AcquireVersion(Registry& registry, const ModelRef& model, Registry::Pending& pending);

// Also throws kInvalidArgument if it is of another kind.
Lease AcquireKind(Registry& registry, const ModelRef& model, ModelKind kind, Registry::Pending& pending);
// Throws kResourceExhausted, saying `what` needs how much, if a step and `own` bytes more on the host can
// never fit.
void RequireRoom(const JobServices& services, const Model& model, const StepRoom& step, int64_t own,
                 std::string_view what, std::string_view advice);
// Throws kInvalidArgument if the model has none.
const Tokenizer& TokenizerOf(const Model& model);

// Throws kInvalidArgument for a value that is not from 0 to `limit` - 1.
void CheckIds(std::span<const int32_t> ids, int64_t limit, std::string_view what, std::string_view range);

}  // namespace ballast
