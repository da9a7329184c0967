#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>

#include "core/base/counter.h"
#include "core/cache/spill_folder.h"
#include "core/engine/executor.h"
#include "core/schedule/caller.h"
#include "core/schedule/job.h"
#include "core/schedule/registry.h"

namespace ballast {

// A job whose work is steps of a model, which it shares with others. In each step that it joins, it gets
// Offer(), Join(), Settle(), and then Take() unless the step fails.
class BatchedJob : public Job {
 public:
  const void* lane() const final { return model_.get(); }
  Progress Advance() final;

 protected:
  explicit BatchedJob(Caller& caller) : caller_(caller) {}
  ~BatchedJob() override;

  // Advance(), for a job that no step has failed.
  virtual Progress Continue() = 0;
  // It has one token to run, which a step takes before any prompt.
  virtual bool decoding() const { return false; }
  // How many of `most` tokens it would run; 0 if it needs more. If it `leads` the batch, it gets what it
  // needs.
  virtual int64_t Offer(int64_t most, bool leads) = 0;
  // Adds its tokens. False, with nothing added, if it must wait for memory.
  virtual bool Join(int64_t tokens, Batch& batch) = 0;
  // The batch is complete, and the memory for it has been found.
  virtual void Settle() {}
  virtual void Take(const Batch& batch, const Rows& result) = 0;

  Caller& caller_;
  Lease model_;

 private:
  friend class Batcher;
  std::optional<Error> failure_;
  int64_t last_step_ = 0;
};

// Builds each step from the jobs that want one, and runs it. Steps run one at a time, so their memory is
// committed once: the most that any job needs alone. A batch grows past that only as far as there is room.
// Only the scheduler's thread uses it.
class Batcher {
 public:
  // Keeps the room for one job's steps. Throws kNoRoom.
  class Hold {
   public:
    Hold(Batcher& batcher, int64_t bytes);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

   private:
    Batcher& batcher_;
    std::multiset<int64_t>::iterator need_;
  };

  // Once `stopping` is true, a step ends early.
  Batcher(MemoryManager& memory, Executor& executor, SpillFolder& spills, std::function<bool()> stopping);

  // The scheduler's hook. The jobs are BatchedJobs of one model.
  bool Step(std::span<Job* const> jobs);

  // How many steps have run, and the sum of the jobs in each.
  int64_t steps() const { return steps_; }
  int64_t batched_jobs() const { return batched_jobs_; }

 private:
  struct Draft;

  bool Cover(Draft& draft, int64_t tokens);
  void Add(Draft& draft, BatchedJob& job);
  void Run(Draft& draft);
  void BreakStalemate(BatchedJob& youngest);

  MemoryManager& memory_;
  Executor& executor_;
  SpillFolder& spills_;
  std::function<bool()> stopping_;
  std::multiset<int64_t> needs_;
  Commitment room_;
  std::optional<Clock::time_point> stuck_since_;
  Counter steps_;
  Counter batched_jobs_;
};

}  // namespace ballast
