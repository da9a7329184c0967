#include "core/tasks/preparers.h"

#include <ranges>
#include <set>
#include <utility>

#include "core/base/units.h"

namespace ballast {
namespace {

// These take about a millisecond, and a few dozen.
constexpr int64_t kLongestShortInput = 4 * kKiB;
constexpr int64_t kLongestMiddlingInput = 128 * kKiB;

}  // namespace

Preparers::Task::Task(Preparers& all, Lease model, const Caller& caller, int64_t bytes,
                      std::function<void()> work)
    : all_(all),
      model_(std::move(model)),
      caller_(caller),
      short_(bytes <= kLongestShortInput),
      round_(all.round_),
      errand_(all.WorkerFor(bytes), [&caller, work = std::move(work)] {
        if (caller.Cancelled()) throw CancelledError();
        work();
      }) {
  place_ = all.tasks_.insert(all.tasks_.end(), this);
}

bool Preparers::Task::Ready() {
  if (!caller_.Cancelled()) return collected_;
  errand_.Withdraw();
  return errand_.ended();
}

Lease Preparers::Task::End() {
  if (caller_.Cancelled()) throw CancelledError();
  errand_.ThrowIfFailed();
  return model_;
}

Preparers::Preparers(const std::function<void()>& wake)
    : for_short_(1, wake, "prepare-short"),
      for_middling_(1, wake, "prepare-middle"),
      for_long_(1, wake, "prepare-long") {}

Worker& Preparers::WorkerFor(int64_t bytes) {
  if (bytes <= kLongestShortInput) return for_short_;
  return bytes <= kLongestMiddlingInput ? for_middling_ : for_long_;
}

void Preparers::Stop() {
  for (Worker* worker : {&for_short_, &for_middling_, &for_long_}) worker->Stop();
}

void Preparers::Collect() {
  ++round_;
  std::set<std::pair<int64_t, const WeightStore*>> unfinished;
  // From the newest, since a thread ends its tasks in order: none is then collected before an older one.
  for (Task* task : tasks_ | std::views::reverse) {
    const std::pair group(task->round_, &std::as_const(*task->model_).weights());
    const bool ended = task->errand_.ended();
    if (task->short_ && !ended) unfinished.insert(group);
    task->collected_ = ended && !(task->short_ && unfinished.contains(group));
  }
}

}  // namespace ballast
