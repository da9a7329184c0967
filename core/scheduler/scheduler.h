#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"
#include "core/scheduler/caller.h"
#include "core/scheduler/job.h"
#include "core/scheduler/lane.h"

namespace ballast {

// Runs jobs on one thread. They start in order of arrival, and join and leave between steps. Each step serves
// one lane, the one that has had the least time. Thread-safe.
class Scheduler {
 public:
  // Of the jobs that have a lane.
  static constexpr int64_t kMostRunning = 64;

  struct Hooks {
    // Runs between steps, and returns when it next wants to, if the scheduler is idle by then.
    std::function<Clock::time_point()> upkeep;
    // Whether a model is being opened, which holds memory that will be free again.
    std::function<bool()> loading = [] { return false; };
    std::function<Clock::time_point()> now = Clock::now;
  };

  Scheduler(MemoryManager& memory, Hooks hooks);
  ~Scheduler();

  void Submit(std::unique_ptr<Job> job, std::shared_ptr<Caller> caller);
  // Runs `action` on the scheduler's thread between steps, and waits. Throws what it throws, or kUnavailable.
  void Execute(const std::function<void()>& action);
  void Wake();
  // Fails, as unavailable, the jobs that are left and any that come later. Returns after the current step.
  void Stop();
  bool stopping() const { return stopping_; }

 private:
  struct Task {
    std::unique_ptr<Job> job;  // Null once it has finished or moved.
    std::shared_ptr<Caller> caller;
    std::optional<Job::Admission> admission;
    bool in_line = false;        // It has been told to wait for room.
    bool refused_alone = false;  // And last time nothing else held any.
  };

  // A lane, and its jobs that want a step, the oldest first.
  struct ReadyLane {
    Lane* lane;
    std::vector<Job*> jobs;
  };

  struct LaneTime {
    Lane* lane;
    Clock::duration time;
  };

  void Run();
  bool StartWaiting();
  void TryStart(Task& task, bool its_turn);
  bool Alone(const Task& task) const;
  Error Judge(const Job& job, const Error& error) const;
  bool AdvanceRunning(std::vector<ReadyLane>& ready);
  bool StepFairest(const std::vector<ReadyLane>& ready);
  bool Step(const ReadyLane& ready);
  void Finish(Task& task, std::optional<Error> error);
  int64_t RequestBytes() const;

  MemoryManager& memory_;
  const Hooks hooks_;

  // The scheduler's thread alone uses these.
  std::list<Task> waiting_;
  std::list<Task> running_;
  std::list<LaneTime> lane_times_;  // Those that have waited longest first.
  bool room_changed_ = false;
  int64_t request_bytes_at_retry_ = 0;
  Clock::time_point next_retry_;

  std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  std::condition_variable woken_;
  std::list<Task> arrivals_;
  std::deque<std::packaged_task<void()>> actions_;
  bool wake_ = false;
  std::atomic<bool> stopping_ = false;

  std::atomic<std::thread::id> thread_id_;
  std::thread thread_;
};

}  // namespace ballast
