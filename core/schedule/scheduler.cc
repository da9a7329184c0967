#include "core/schedule/scheduler.h"

#include <utility>

#include "core/base/log.h"

namespace ballast {
namespace {

constexpr size_t kMostRunning = 16;  // More would only slow each of them down.

Error Stopping() { return {ErrorCode::kUnavailable, "the daemon is stopping"}; }
Error Cancelled() { return {ErrorCode::kCancelled, "the request was cancelled"}; }

}  // namespace

Scheduler::Scheduler(MemoryManager& memory, Upkeep upkeep) : memory_(memory), upkeep_(std::move(upkeep)) {
  memory_.SetReleaseListener([this] { Wake(); });
  thread_ = std::thread([this] { Run(); });
}

Scheduler::~Scheduler() {
  Stop();
  memory_.SetReleaseListener(nullptr);
}

void Scheduler::Submit(std::unique_ptr<Job> job, std::shared_ptr<Caller> caller) {
  std::unique_lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    caller->Finish(Stopping());
    return;
  }
  arrivals_.push_back({std::move(job), std::move(caller)});
  wake_ = true;
  woken_.notify_one();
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

int64_t Scheduler::RequestBytes() const { return memory_.Snapshot().committed_for(Tenure::kRequest); }

void Scheduler::Finish(Task& task, std::optional<Error> error) {
  if (error && error->code() == ErrorCode::kInternal)
    Log(LogLevel::kError, "a request failed: {}", error->what());
  task.job = nullptr;
  finished_since_refusal_ = true;
  std::exchange(task.caller, nullptr)->Finish(std::move(error));
}

// True if the task has been taken: it runs, or it has failed.
bool Scheduler::TryStart(Task& task, bool its_turn) {
  // Only this thread makes requests' commitments. If there are none now, no wait can bring more room.
  const int64_t held_by_others = RequestBytes();
  its_turn = its_turn && running_.size() < kMostRunning;
  try {
    if (task.job->Start(its_turn)) {
      task.caller->Started();
      running_.push_back(std::move(task));
      return true;
    }
  } catch (...) {
    Error error = CurrentError();
    if (error.code() != ErrorCode::kNoRoom || held_by_others == 0) {
      Finish(task, std::move(error));
      return true;
    }
  }
  if (waiting_.empty() || &task == &waiting_.front()) {
    request_bytes_at_refusal_ = held_by_others;
    finished_since_refusal_ = false;
  }
  return false;
}

void Scheduler::StartWaiting() {
  if (!finished_since_refusal_ && RequestBytes() >= request_bytes_at_refusal_) return;
  while (!waiting_.empty() && TryStart(waiting_.front(), true)) waiting_.pop_front();
}

// True if any job got further.
bool Scheduler::StepAll() {
  bool progressed = false;
  for (Task& task : waiting_) {
    if (task.caller->Cancelled()) Finish(task, Cancelled());
    progressed = progressed || task.caller == nullptr;
  }
  for (Task& task : running_) {
    std::optional<Error> error;
    Job::Progress progress = Job::Progress::kDone;
    try {
      if (task.caller->Cancelled()) {
        error = Cancelled();
      } else {
        progress = task.caller->Backlogged() ? Job::Progress::kAwaitsOthers : task.job->Step();
      }
    } catch (...) {
      error = CurrentError();
    }
    if (progress == Job::Progress::kDone) Finish(task, std::move(error));
    progressed = progressed || progress != Job::Progress::kAwaitsOthers;
  }
  for (std::list<Task>* tasks : {&waiting_, &running_}) {
    tasks->remove_if([](const Task& task) { return task.caller == nullptr; });
  }
  return progressed;
}

void Scheduler::Run() {
  bool progressed = false;
  std::optional<Clock::time_point> upkeep_due;
  std::deque<Task> arrivals;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      const auto ready = [&] { return wake_ || progressed; };
      if (upkeep_due) {
        woken_.wait_until(lock, *upkeep_due, ready);
      } else {
        woken_.wait(lock, ready);
      }
      wake_ = false;
      arrivals = std::exchange(arrivals_, {});
      if (stopping_) break;
    }
    StartWaiting();
    for (Task& task : arrivals) {
      if (!TryStart(task, waiting_.empty())) waiting_.push_back(std::move(task));
    }
    progressed = StepAll() || !arrivals.empty();
    upkeep_due = upkeep_();
  }
  for (Task& task : running_) Finish(task, Stopping());
  for (Task& task : waiting_) Finish(task, Stopping());
  for (Task& task : arrivals) Finish(task, Stopping());
}

}  // namespace ballast
