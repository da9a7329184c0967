#include "core/engine/batcher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/plan/footprint.h"

namespace ballast {
namespace {

constexpr auto kLongestStalemate = std::chrono::seconds(60);

}  // namespace

BatchedJob::~BatchedJob() {
  if (model_) model_->weights().paged().Rest();
}

Job::Progress BatchedJob::Advance() {
  if (failure_) throw Error(*failure_);
  return Continue();
}

Batcher::Hold::Hold(Batcher& batcher, int64_t bytes) : batcher_(batcher) {
  batcher_.room_.Grow(std::max<int64_t>(bytes - batcher_.room_.bytes(), 0));
  need_ = batcher_.needs_.insert(bytes);
}

Batcher::Hold::~Hold() {
  batcher_.needs_.erase(need_);
  batcher_.room_.Shrink(batcher_.room_.bytes() - (batcher_.needs_.empty() ? 0 : *batcher_.needs_.rbegin()));
  if (batcher_.needs_.empty()) batcher_.stuck_since_.reset();
}

struct Batcher::Draft {
  Model& model;
  Batch batch;
  std::vector<BatchedJob*> jobs;
  std::vector<Commitment> extensions;
  int64_t covered = 0;
};

Batcher::Batcher(MemoryManager& memory, Executor& executor, SpillFolder& spills,
                 std::function<bool()> stopping)
    : memory_(memory),
      executor_(executor),
      spills_(spills),
      stopping_(std::move(stopping)),
      room_(memory.Commit(Tenure::kRequest, 0)) {}

// Whether the step can have `tokens` more, from one more job.
bool Batcher::Cover(Draft& draft, int64_t tokens) {
  const int64_t lacking =
      executor_.RoomFor(draft.model, std::ssize(draft.batch.ids) + tokens, std::ssize(draft.jobs) + 1) -
      draft.covered;
  if (lacking <= 0) return true;
  // Spilling a little state costs less than another pass over the weights.
  std::optional<Commitment> extension = memory_.TryCommit(Tenure::kReclaimable, lacking, true);
  if (!extension) return false;
  draft.extensions.push_back(std::move(*extension));
  draft.covered += lacking;
  return true;
}

void Batcher::Add(Draft& draft, BatchedJob& job) {
  const bool leads = draft.jobs.empty();
  for (int64_t most = kStepTokens - std::ssize(draft.batch.ids); most > 0;) {
    const int64_t tokens = job.Offer(most, leads);
    if (tokens == 0) return;
    if (Cover(draft, tokens)) {
      if (job.Join(tokens, draft.batch)) draft.jobs.push_back(&job);
      return;
    }
    most = std::min(most, tokens) / 2;
  }
}

void Batcher::Run(Draft& draft) {
  for (BatchedJob* job : draft.jobs) job->Settle();
  Batch& batch = draft.batch;
  batch.spilled = std::ranges::any_of(batch.segments, [](const Segment& segment) {
    return segment.state != nullptr && segment.state->spilled();
  });
  batch.abandoned = [&] {
    return stopping_() ||
           std::ranges::all_of(draft.jobs, [](const BatchedJob* job) { return job->caller_.Cancelled(); });
  };
  const SpillFolder::Freeze freeze(spills_);
  executor_.Run(draft.model, batch, [&](const Rows& result) {
    for (BatchedJob* job : draft.jobs) {
      try {
        job->Take(batch, result);
      } catch (...) {
        job->failure_ = CurrentError();
      }
    }
  });
}

bool Batcher::Step(std::span<Job* const> jobs) {
  std::vector<BatchedJob*> order;
  for (Job* job : jobs) order.push_back(static_cast<BatchedJob*>(job));
  BatchedJob& youngest = *order.back();
  std::ranges::stable_sort(
      order, {}, [](const BatchedJob* job) { return std::pair(!job->decoding(), job->last_step_); });

  Draft draft{.model = *youngest.model_, .covered = room_.bytes()};
  bool failed = false;
  for (BatchedJob* job : order) {
    try {
      Add(draft, *job);
    } catch (...) {
      job->failure_ = CurrentError();
      failed = true;
    }
  }
  if (draft.jobs.empty()) {
    if (!failed) BreakStalemate(youngest);
    return failed || youngest.failure_;
  }

  stuck_since_.reset();
  ++steps_;
  batched_jobs_ += std::ssize(draft.jobs);
  for (BatchedJob* job : draft.jobs) job->last_step_ = steps_;
  try {
    Run(draft);
  } catch (...) {
    const Error error = stopping_() ? StoppingError() : CurrentError();
    for (BatchedJob* job : draft.jobs) job->failure_ = error;
  }
  return true;
}

// Admission sees to it that the oldest sequence can finish, but a lower budget, a pinned model or a full disk
// can take its room afterwards.
void Batcher::BreakStalemate(BatchedJob& youngest) {
  const Clock::time_point now = Clock::now();
  stuck_since_ = stuck_since_.value_or(now);
  if (now - *stuck_since_ < kLongestStalemate) return;
  youngest.failure_ = Error(ErrorCode::kResourceExhausted,
                            "the room that this sequence started with is gone, from memory and from disk; "
                            "raise --memory or --disk");
}

}  // namespace ballast
