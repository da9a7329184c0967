#include "core/scheduler/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "core/base/acting_thread.h"
#include "core/base/log.h"
#include "core/kernels/parallel.h"
#include "core/memory/allowances.h"

namespace ballast {
namespace {

// Room also comes from changes that nobody announces, as when pressure eases.
constexpr auto kRetryInterval = std::chrono::milliseconds(500);
// Other requests that hold no more than this are not what a job lacks.
constexpr int64_t kNegligibleBytes = kMiB;

// Memory that is short with nobody else around stays short, so a retry cannot help.
Error ForGood(const Error& error) {
  return error.code() == ErrorCode::kNoRoom ? Error(ErrorCode::kResourceExhausted, error.what()) : error;
}

}  // namespace

Scheduler::Scheduler(MemoryManager& memory, Hooks hooks) : memory_(memory), hooks_(std::move(hooks)) {
  for (DeviceId device = 0; device < std::ssize(memory_.SnapshotAll()); ++device) {
    if (device == kDisk) continue;
    turns_.push_back(&devices_.try_emplace(device, device, hooks_.now, [this] { Wake(); }).first->second);
  }
  memory_.SetOwner({.run = [this](const std::function<void()>& action) { Displace(action); },
                    .on_release = [this] { Wake(); }});
  thread_ = std::thread([this] { Run(); });
}

Scheduler::~Scheduler() {
  Stop();
  memory_.SetOwner({});
}

void Scheduler::Submit(std::unique_ptr<Job> job, std::shared_ptr<Caller> caller) {
  std::unique_lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    caller->Finish(StoppingError());
    return;
  }
  arrivals_.push_back({std::move(job), std::move(caller)});
  wake_ = true;
  woken_.notify_one();
}

void Scheduler::Execute(const std::function<void()>& action) {
  if (ActingThread() == thread_id_.load()) {
    action();
  } else {
    Await(actions_, action);
  }
}

// State that a step has pinned can be spilled once it ends, so a thread that can wait for that tries again
// then.
void Scheduler::Displace(const std::function<void()>& action) {
  const auto acts_here = [](auto& entry) { return entry.second.worker().id() == ActingThread(); };
  const bool can_wait = ActingThread() != thread_id_.load() && std::ranges::none_of(devices_, acts_here);
  bool during_step = false;
  try {
    Execute([&] {
      during_step = !AllIdle();
      action();
    });
    return;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoRoom || !during_step || !can_wait) throw;
  }
  Await(after_step_, action);
}

void Scheduler::RunOnWorker(DeviceId device, const std::function<void()>& action) {
  DeviceWorker& worker = devices_.at(device).worker();
  std::exception_ptr failure;
  worker.Give([&] {
    const std::thread::id own = std::exchange(ActingThread(), thread_id_.load());
    try {
      action();
    } catch (...) {
      failure = std::current_exception();
    }
    ActingThread() = own;
  });
  worker.AwaitWaiting();
  if (failure) std::rethrow_exception(failure);
}

// The scheduler's thread need not move while it waits for a deputy. If it is stuck, all others soon stand
// still too.
void Scheduler::StartWorkClock() {
  static const std::atomic<bool> never = false;
  Execute([this] {
    work_clock_.AddThisTeam(never);
    for (DeviceSteps* steps : turns_)
      RunOnWorker(steps->device(), [&] { work_clock_.AddThisTeam(steps->worker().busy()); });
  });
}

void Scheduler::Await(Actions& queue, const std::function<void()>& action) {
  std::unique_lock lock(mutex_);
  if (stopping_) throw StoppingError();
  // Not through the future, which would leave the exception to whichever thread lets go last.
  std::exception_ptr failure;
  std::future<void> done = queue
                               .emplace_back([&] {
                                 try {
                                   action();
                                 } catch (...) {
                                   failure = std::current_exception();
                                 }
                               })
                               .get_future();
  wake_ = true;
  woken_.notify_one();
  lock.unlock();
  done.get();
  if (failure) std::rethrow_exception(failure);
}

void Scheduler::Wake() {
  const std::scoped_lock lock(mutex_);
  wake_ = true;
  woken_.notify_one();
}

void Scheduler::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  Wake();
  if (thread_.joinable()) thread_.join();
}

int64_t Scheduler::RequestBytes() const { return memory_.Snapshot().committed_for(Lifetime::kRequest); }

void Scheduler::Finish(ScheduledJob& task, std::optional<Error> error) {
  if (error && error->code() == ErrorCode::kInternal)
    Log(LogLevel::kError, "a request failed: {}", error->what());
  task.job = nullptr;
  room_changed_ = true;
  for (DeviceSteps* steps : turns_) steps->NoteRoom();
  std::exchange(task.caller, nullptr)->Finish(std::move(error));
}

bool Scheduler::Alone(const ScheduledJob& task) const {
  // It holds memory while its model opens or its input is prepared.
  const auto gets_ready = [&](const ScheduledJob& other) {
    return &other != &task && other.job && other.admission && !other.in_line() &&
           other.admission != Job::Admission::kAwaitsOthers;
  };
  return running_.empty() && RequestBytes() == 0 && !hooks_.loading() &&
         std::ranges::none_of(waiting_.jobs(), gets_ready);
}

void Scheduler::TryStart(ScheduledJob& task, bool its_turn) {
  try {
    task.admission = task.job->Start(its_turn);
    task.refused = its_turn && task.in_line();
  } catch (...) {
    const Error error = CurrentError();
    // Others may have let go since it tried, so only a second refusal with nobody around is final.
    const bool alone = error.code() == ErrorCode::kNoRoom && Alone(task);
    if (error.code() != ErrorCode::kNoRoom || (std::exchange(task.refused_alone, alone) && alone)) {
      Finish(task, ForGood(error));
      return;
    }
    room_changed_ = room_changed_ || alone;
    task.admission = Job::Admission::kNeedsRoom;
    task.refused = true;
  }
  if (task.refused && !AllIdle()) refused_during_step_ = true;
}

// True if it is worth another round at once.
bool Scheduler::StartWaiting() {
  for (ScheduledJob& task : waiting_.jobs()) {
    if (task.caller->Cancelled() && task.admission != Job::Admission::kPreparing)
      Finish(task, CancelledError());
  }
  const Clock::time_point now = hooks_.now();
  auto retry = WaitingLine::Retry::kNobody;
  // Preparing an input gives memory back too, so if all tried again then, they could keep each other busy.
  if (RequestBytes() < request_bytes_at_retry_) retry = WaitingLine::Retry::kHeads;
  if (std::exchange(room_changed_, false) || now >= next_retry_) {
    retry = WaitingLine::Retry::kAll;
    next_retry_ = now + kRetryInterval;
  }
  waiting_.Admit(retry);
  request_bytes_at_retry_ = RequestBytes();
  return room_changed_;
}

// The error of a running job. A lack of room is worth a retry only if others hold memory that they will give
// up.
Error Scheduler::Judge(const Job& job, const Error& error) const {
  if (error.code() != ErrorCode::kNoRoom || hooks_.loading()) return error;
  const std::optional<int64_t> own = job.committed_bytes();
  if (!own) return running_.size() == 1 ? ForGood(error) : error;
  const int64_t others = RequestBytes() - *own;
  if (others <= kNegligibleBytes) return ForGood(error);
  return {ErrorCode::kUnavailable,
          Format("the program needs more than its shapes tell, and other requests hold {}; try again",
                 FormatBytes(others))};
}

bool Scheduler::AdvanceRunning(std::vector<ReadyLane>& ready) {
  bool progressed = false;
  for (ScheduledJob& task : running_) {
    Job& job = *task.job;
    if (const Lane* lane = job.lane(); lane != nullptr && devices_.at(lane->device()).IsStepping(lane))
      continue;
    std::optional<Error> error;
    Job::Progress progress = Job::Progress::kDone;
    try {
      if (task.caller->Cancelled() && job.cancellable()) {
        error = CancelledError();
      } else if (task.caller->Backlogged() && job.cancellable()) {
        progress = Job::Progress::kAwaitsOthers;
      } else {
        progress = job.Advance();
      }
    } catch (...) {
      error = Judge(job, CurrentError());
    }
    if (progress == Job::Progress::kWantsStep) {
      auto entry = std::ranges::find(ready, job.lane(), &ReadyLane::lane);
      if (entry == ready.end()) entry = ready.insert(entry, {job.lane()});
      entry->jobs.push_back(&job);
    }
    if (progress == Job::Progress::kDone) Finish(task, std::move(error));
    progressed = progressed || progress == Job::Progress::kMore || progress == Job::Progress::kDone;
  }
  running_.remove_if([](const ScheduledJob& task) { return !task.job; });
  return progressed;
}

bool Scheduler::AllIdle() const { return std::ranges::all_of(turns_, &DeviceSteps::idle); }

// True if a device has become idle.
bool Scheduler::CollectSteps() {
  bool freed = false;
  for (DeviceSteps* steps : turns_) freed = (steps->Collect() && steps->idle()) || freed;
  if (freed && std::exchange(refused_during_step_, false)) room_changed_ = true;
  return freed;
}

// True if some jobs have failed instead.
bool Scheduler::DispatchSteps(const std::vector<ReadyLane>& ready) {
  bool failed_jobs = false;
  for (DeviceSteps* steps : std::vector(turns_.begin(), turns_.end())) {
    const auto is_its = [steps](const ReadyLane& entry) { return entry.lane->device() == steps->device(); };
    if (steps->idle()) {
      // Beside another device's step, it needs a weight window of its own. Without, the devices take turns.
      const bool alone = AllIdle();
      const int64_t bytes = alone || std::ranges::none_of(ready, is_its) ? 0 : Allowances::kWindowBytes;
      std::optional<Commitment> window = memory_.TryCommit(Lifetime::kReclaimable, bytes, /*displace=*/true);
      if (!window) continue;
      failed_jobs = steps->Begin(ready, {stopping_, alone}, std::move(*window)).failed_jobs || failed_jobs;
      if (steps->idle()) continue;
      turns_.splice(turns_.end(), turns_, std::ranges::find(turns_, steps));
    }
    failed_jobs = steps->LetPass(ready, {stopping_, /*alone=*/false}) || failed_jobs;
  }
  return failed_jobs;
}

// Steps see that it is stopping, and end early.
void Scheduler::EndSteps() {
  for (DeviceSteps* steps : turns_) {
    while (!steps->idle()) {
      steps->worker().AwaitWaiting();
      if (!steps->Collect()) steps->worker().Resume();
    }
  }
}

void Scheduler::Run() {
  thread_id_ = std::this_thread::get_id();
  pthread_setname_np(pthread_self(), "scheduler");
  SetComputeThreads(1);  // A second team would spin beside the CPU worker's.
  bool progressed = false;
  Clock::time_point upkeep_due = Clock::time_point::max();
  while (true) {
    std::unique_lock lock(mutex_);
    woken_.wait_until(lock, std::min(upkeep_due, Clock::now() + std::chrono::hours(1)),
                      [&] { return wake_ || progressed; });
    wake_ = false;
    lock.unlock();
    const bool between_steps = CollectSteps() || AllIdle();

    lock.lock();
    const bool stopped = stopping_;
    waiting_.jobs().splice(waiting_.jobs().end(), arrivals_);
    Actions actions = std::exchange(actions_, {});
    if (between_steps || stopped)
      std::ranges::move(std::exchange(after_step_, {}), std::back_inserter(actions));
    lock.unlock();
    for (std::packaged_task<void()>& action : actions) action();
    if (stopped) break;

    upkeep_due = hooks_.upkeep();
    std::vector<ReadyLane> ready;
    progressed = StartWaiting();
    progressed = AdvanceRunning(ready) || progressed;
    progressed = DispatchSteps(ready) || progressed;
  }
  EndSteps();
  for (ScheduledJob& task : running_) Finish(task, StoppingError());
  for (ScheduledJob& task : waiting_.jobs()) Finish(task, StoppingError());
}

}  // namespace ballast
