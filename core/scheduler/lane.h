#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"

namespace ballast {

// One step of work for a device, with all that it reads and writes. It touches nothing that the
// scheduler's thread uses meanwhile, so it runs on that device's worker while that thread goes on.
class PlannedStep {
 public:
  // `stopping` outlives it.
  explicit PlannedStep(const std::atomic<bool>& stopping) : stopping_(stopping) {}
  PlannedStep(const PlannedStep&) = delete;
  PlannedStep& operator=(const PlannedStep&) = delete;
  virtual ~PlannedStep() = default;

  // The step is for that caller too, who outlives it.
  void AddCaller(const Caller& caller) { callers_.push_back(&caller); }
  // Call it once. What goes wrong is kept as its failure, and not thrown.
  void Run();
  bool ended() const { return ended_; }
  const std::optional<Error>& failure() const { return failure_; }

 protected:
  // Whether nobody wants the result any more. It reads only thread-safe flags.
  bool Abandoned() const;
  // How long it has run so far, without its pauses for other steps.
  Clock::duration Elapsed() const;

 private:
  virtual void Compute() = 0;

  const std::atomic<bool>& stopping_;
  std::vector<const Caller*> callers_;
  StepClock clock_;
  bool ended_ = false;
  std::optional<Error> failure_;
};

// Jobs that can share steps, such as those of one model. The scheduler divides its time between lanes. It has
// a lane plan a step, has a worker run that step, and has the lane commit the result to its jobs. None of its
// jobs is advanced or ended meanwhile, though more may enter. Only the scheduler's thread uses a lane.
class Lane {
 public:
  struct Turn {
    const std::atomic<bool>& stopping;
    // No other step is under way, so waiting would bring no memory back. Beside another, a lane that cannot
    // have the step that it would have alone waits for that.
    bool alone = true;
  };

  struct Planned {
    PlannedStep* step = nullptr;  // The lane keeps it until Commit(). Null if no job can run now.
    bool failed_jobs = false;     // Some have failed instead, and will say so when they are advanced.
    int64_t cost = 0;             // As CostOfNext() counts it.
  };

  virtual ~Lane() = default;

  virtual DeviceId device() const = 0;
  // Roughly how many multiply-adds the step would take that Plan() would make now.
  virtual int64_t CostOfNext(std::span<Job* const> ready) const = 0;

  // Takes as many of the `ready` jobs as fit. They are its own, the oldest first, and there is at least one.
  virtual Planned Plan(std::span<Job* const> ready, const Turn& turn) = 0;
  // Hands each job in the step its result or its failure, and frees the step. It does not throw.
  virtual void Commit() = 0;

  // Its time counts this many times over, so that other lanes get more.
  virtual int time_weight() const { return 1; }
};

// A lane that knows the type of its jobs. Each enters when it starts, and leaves before it is destroyed.
template <typename Member>
class LaneOf : public Lane {
 public:
  void Enter(Member& job) { members_.push_back(&job); }
  void Leave(Member& job) { std::erase(members_, &job); }

 protected:
  const Member& oldest() const { return *members_.front(); }
  // The `ready` jobs under their own type, the oldest first.
  std::vector<Member*> MembersAmong(std::span<Job* const> ready) const {
    std::vector<Job*> sorted(ready.begin(), ready.end());
    std::ranges::sort(sorted);
    std::vector<Member*> found;
    for (Member* member : members_) {
      if (std::ranges::binary_search(sorted, static_cast<Job*>(member))) found.push_back(member);
    }
    return found;
  }

 private:
  std::vector<Member*> members_;
};

}  // namespace ballast
