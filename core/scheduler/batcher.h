#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>

#include "core/base/counter.h"
#include "core/catalog/registry.h"
#include "core/nn/backend.h"
#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"
#include "core/state/spill_folder.h"

namespace ballast {

// A job whose work is steps of a model, which it shares with others. In each step that it joins, it gets
// Offer(), Join(), Settle(), and then Take() unless the step fails, or Rewind() if it is to be tried again.
class BatchedJob : public Job {
 public:
  const void* lane() const final { return model_ ? &model_->placed() : nullptr; }
  Progress Advance() final;

 protected:
  explicit BatchedJob(Caller& caller) : caller_(caller) {}
  ~BatchedJob() override;

  // What each of its cache keys starts from, so that it finds only what its own caller left with these
  // weights.
  Digest CacheRoot(const Model& model) const { return model.identity().weights.With(caller_.owner()); }

  // Advance(), for a job that no step has failed.
  virtual Progress Continue() = 0;
  // It has one token to run, which a step takes before any prompt.
  virtual bool decoding() const { return false; }
  // How many tokens its sequence has, run or not.
  virtual int64_t length() const { return 0; }
  // How many of `most` tokens it would run; 0 if it needs more. If it `leads` the batch, it gets what it
  // needs.
  virtual int64_t Offer(int64_t most, bool leads) = 0;
  // Adds its tokens. False, with nothing added, if it must wait for memory.
  virtual bool Join(int64_t tokens, Batch& batch) = 0;
  // The batch is complete, and the memory for it has been found.
  virtual void Settle() {}
  virtual void Take(const Batch& batch, const StepResult& result) = 0;
  // Undoes Join(). Returns how far it had got before that.
  virtual int64_t Rewind() = 0;

  Caller& caller_;
  Lease model_;

 private:
  friend class Batcher;
  std::optional<Error> failure_;
  int64_t last_step_ = 0;
  int64_t refused_at_ = -1;  // How far it had got when a GPU last ran out of memory under it.
  bool retries_ = false;     // Its next step is its own, so that only the one at fault fails.
};

// Builds each step from the jobs that want one, and runs it. Steps run one at a time, so their memory is
// committed once: the most that any job needs alone. A batch grows past that only as far as there is room.
// Only the scheduler's thread uses it.
class Batcher {
 public:
  // Keeps the room for one job's steps. Throws kNoRoom.
  class Hold {
   public:
    Hold(Batcher& batcher, const StepRoom& room);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

   private:
    void Release();

    Batcher& batcher_;
    StepRoom held_;
  };

  // What one step has beyond the holds.
  struct Extension {
    std::vector<Commitment> commitments;
    StepRoom bytes;
  };

  // Once `stopping` is true, a step ends early.
  Batcher(MemoryManager& memory, const Backends& backends, SpillFolder& spills,
          std::function<bool()> stopping);

  StepRoom RoomFor(const Model& model, const StepSize& size) const;

  // The jobs are BatchedJobs of one model, or of adapters over it.
  bool Step(std::span<Job* const> jobs);

  // These are for other kinds of step too.
  // Whether a step can grow to take that room.
  bool Cover(const StepRoom& room, Extension& extension);
  void CountStep(int64_t jobs);
  bool stopping() const { return stopping_(); }

  // How many steps have run, and the sum of the jobs in each.
  int64_t steps() const { return steps_; }
  int64_t batched_jobs() const { return batched_jobs_; }

 private:
  struct Draft;

  struct Room {
    std::multiset<int64_t> needs;
    Commitment commitment;  // For the largest.
  };

  void Add(Draft& draft, BatchedJob& job);
  void Run(Draft& draft);
  static void Fail(BatchedJob& job, const Error& error);
  // True if it has failed the job.
  bool BreakStalemate(BatchedJob& youngest);

  MemoryManager& memory_;
  const Backends& backends_;
  SpillFolder& spills_;
  std::function<bool()> stopping_;
  std::map<DeviceId, Room> rooms_;
  std::optional<Clock::time_point> stuck_since_;
  Counter steps_;
  Counter batched_jobs_;
};

}  // namespace ballast
