#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"
#include "core/schedule/caller.h"

namespace ballast {

// Work that the scheduler runs in steps. If either method throws, that job alone fails.
class Job {
 public:
  enum class Progress : uint8_t { kMore, kDone, kAwaitsOthers };

  virtual ~Job() = default;

  // Validates the request and commits all that it will need. To wait for room it returns false, or throws
  // kNoRoom, holding nothing, and is started again later. If `its_turn` is false, it validates but must not
  // take memory ahead of those who wait.
  virtual bool Start(bool its_turn) = 0;

  virtual Progress Step() = 0;
};

// Runs jobs on one thread, a step of each in turn. Jobs start in order of arrival, each once its whole need
// is committed, so a job that has started always finishes. Thread-safe.
class Scheduler {
 public:
  // Runs between rounds of steps, and returns when it next wants to, if the scheduler is idle by then.
  using Upkeep = std::function<std::optional<Clock::time_point>()>;

  Scheduler(MemoryManager& memory, Upkeep upkeep);
  ~Scheduler();

  void Submit(std::unique_ptr<Job> job, std::shared_ptr<Caller> caller);
  void Wake();

  // Fails, as unavailable, the jobs that are left and any that come later. Returns after the current step.
  void Stop();

 private:
  struct Task {
    std::unique_ptr<Job> job;
    std::shared_ptr<Caller> caller;
  };

  void Run();
  bool TryStart(Task& task, bool its_turn);
  void StartWaiting();
  bool StepAll();
  void Finish(Task& task, std::optional<Error> error);
  int64_t RequestBytes() const;

  MemoryManager& memory_;
  Upkeep upkeep_;

  // The scheduler's thread alone uses these.
  std::list<Task> waiting_;
  std::list<Task> running_;
  int64_t request_bytes_at_refusal_ = 0;
  bool finished_since_refusal_ = false;

  std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  std::condition_variable woken_;
  std::deque<Task> arrivals_;
  bool wake_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace ballast
