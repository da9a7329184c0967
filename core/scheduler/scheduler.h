#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"
#include "core/scheduler/caller.h"
#include "core/scheduler/device_steps.h"
#include "core/scheduler/job.h"
#include "core/scheduler/lane.h"
#include "core/scheduler/waiting_line.h"
#include "core/scheduler/work_clock.h"

namespace ballast {

// Keeps jobs on one thread, which computes nothing and never waits for a step. Each device has a worker for
// those. Jobs start as the WaitingLine decides, and join and leave their lanes between steps. Thread-safe,
// apart from the two methods that say otherwise.
class Scheduler {
 public:
  struct Hooks {
    // Runs at least between any two steps of a device, and returns when it next wants to.
    std::function<Clock::time_point()> upkeep;
    // Whether a model is being opened, which holds memory that will be free again.
    std::function<bool()> loading = [] { return false; };
    std::function<Clock::time_point()> now = Clock::now;
  };

  Scheduler(MemoryManager& memory, Hooks hooks);
  ~Scheduler();

  void Submit(std::unique_ptr<Job> job, std::shared_ptr<Caller> caller);
  // Runs `action` on the scheduler's thread, and waits. Throws what it throws, or kUnavailable.
  void Execute(const std::function<void()>& action);
  void Wake();
  // Fails, as unavailable, the jobs that are left and any that come later. Returns after the current steps.
  void Stop();
  bool stopping() const { return stopping_; }

  // These two are for the scheduler's thread. A device is idle between its steps, when each job gets a call.
  bool Idle(DeviceId device) const { return devices_.at(device).idle(); }
  // Has an idle device's worker run `action` as this thread's deputy, and waits. Throws what it throws.
  void RunOnWorker(DeviceId device, const std::function<void()>& action);

  // Call it once the workers have their compute teams.
  void StartWorkClock();
  // Processor time that stands still only if the scheduler or a step is stuck.
  std::chrono::nanoseconds WorkTime() { return work_clock_.Read(); }

 private:
  using Actions = std::deque<std::packaged_task<void()>>;

  // Adds `action` to one of the two queues, and waits.
  void Await(Actions& queue, const std::function<void()>& action);
  void Displace(const std::function<void()>& action);
  void Run();
  bool StartWaiting();
  void TryStart(ScheduledJob& task, bool its_turn);
  bool Alone(const ScheduledJob& task) const;
  Error Judge(const Job& job, const Error& error) const;
  bool AdvanceRunning(std::vector<ReadyLane>& ready);
  bool AllIdle() const;
  bool CollectSteps();
  bool DispatchSteps(const std::vector<ReadyLane>& ready);
  void EndSteps();
  void Finish(ScheduledJob& task, std::optional<Error> error);
  int64_t RequestBytes() const;

  MemoryManager& memory_;
  const Hooks hooks_;

  // The scheduler's thread alone uses these.
  std::list<ScheduledJob> running_;
  WaitingLine waiting_{running_, [this](ScheduledJob& task, bool its_turn) { TryStart(task, its_turn); }};
  std::list<DeviceSteps*> turns_;     // The device that has gone longest without a new step first.
  bool refused_during_step_ = false;  // That step may have pinned what a job lacked.
  bool room_changed_ = false;
  int64_t request_bytes_at_retry_ = 0;
  Clock::time_point next_retry_;

  std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  std::condition_variable woken_;
  std::list<ScheduledJob> arrivals_;
  Actions actions_;
  Actions after_step_;
  bool wake_ = false;
  std::atomic<bool> stopping_ = false;

  std::map<DeviceId, DeviceSteps> devices_;  // Their workers call Wake() until they end.
  WorkClock work_clock_;
  std::atomic<std::thread::id> thread_id_;
  std::thread thread_;
};

}  // namespace ballast
