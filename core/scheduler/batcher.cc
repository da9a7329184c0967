#include "core/scheduler/batcher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/estimate/footprint.h"

namespace ballast {
namespace {

constexpr auto kLongestStalemate = std::chrono::seconds(60);

}  // namespace

BatchedJob::~BatchedJob() {
  if (model_) model_->Rest();
}

Job::Progress BatchedJob::Advance() {
  if (failure_) throw Error(*failure_);
  return Continue();
}

Batcher::Hold::Hold(Batcher& batcher, const StepRoom& room) : batcher_(batcher) {
  try {
    for (const auto& [device, bytes] : room) {
      Room& shared = batcher_.rooms_.at(device);
      shared.commitment.Grow(std::max<int64_t>(bytes - shared.commitment.bytes(), 0));
      shared.needs.insert(held_[device] = bytes);
    }
  } catch (...) {
    Release();
    throw;
  }
}

Batcher::Hold::~Hold() { Release(); }

void Batcher::Hold::Release() {
  for (const auto& [device, bytes] : held_) {
    auto& [needs, commitment] = batcher_.rooms_[device];
    needs.erase(needs.find(bytes));
    commitment.Shrink(commitment.bytes() - (needs.empty() ? 0 : *needs.rbegin()));
    if (device == kHost && needs.empty()) batcher_.stuck_since_.reset();
  }
}

struct Batcher::Draft {
  Model& model;
  Batch batch;
  std::vector<BatchedJob*> jobs;
  int64_t longest = 0;
  Extension extension;
};

Batcher::Batcher(MemoryManager& memory, const Backends& backends, SpillFolder& spills,
                 std::function<bool()> stopping)
    : memory_(memory), backends_(backends), spills_(spills), stopping_(std::move(stopping)) {
  for (const auto& [device, backend] : backends)
    rooms_[device].commitment = memory.Commit(Lifetime::kRequest, 0, device);
}

StepRoom Batcher::RoomFor(const Model& model, const StepSize& size) const {
  StepRoom room = backends_.at(model.device())->RoomFor(model, size);
  if (model.adapter() != nullptr) room[model.device()] += kAdapterStepBytes;
  return room;
}

bool Batcher::Cover(const StepRoom& room, Extension& extension) {
  for (const auto& [device, bytes] : room) {
    const int64_t lacking = bytes - rooms_.at(device).commitment.bytes() - extension.bytes[device];
    if (lacking <= 0) continue;
    // Spilling a little state costs less than another pass over the weights.
    std::optional<Commitment> more = memory_.TryCommit(Lifetime::kReclaimable, lacking, true, device);
    if (!more) return false;
    extension.commitments.push_back(std::move(*more));
    extension.bytes[device] += lacking;
  }
  return true;
}

void Batcher::CountStep(int64_t jobs) {
  ++steps_;
  batched_jobs_ += jobs;
}

void Batcher::Add(Draft& draft, BatchedJob& job) {
  const bool leads = draft.jobs.empty();
  if (!leads && (job.retries_ || draft.jobs[0]->retries_)) return;
  const int64_t longest = std::max(draft.longest, job.length());
  for (int64_t most = kStepTokens - std::ssize(draft.batch.ids); most > 0;) {
    const int64_t tokens = job.Offer(most, leads);
    if (tokens == 0) return;
    if (Cover(
            RoomFor(draft.model, {std::ssize(draft.batch.ids) + tokens, std::ssize(draft.jobs) + 1, longest}),
            draft.extension)) {
      if (!job.Join(tokens, draft.batch)) return;
      if (BoundAdapter* adapter = job.model_->bound_adapter())
        draft.batch.adapted.push_back({std::ssize(draft.batch.ids) - tokens, tokens, adapter});
      draft.jobs.push_back(&job);
      draft.longest = longest;
      return;
    }
    most = std::min(most, tokens) / 2;
  }
}

void Batcher::Fail(BatchedJob& job, const Error& error) {
  if (error.code() == ErrorCode::kDeviceFull) {
    const int64_t reached = job.Rewind();
    job.retries_ = reached > std::exchange(job.refused_at_, reached);
    if (job.retries_) return;
  }
  job.failure_ = error;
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
  std::map<AdapterWeights*, PagedWeights::Pass> passes;
  for (const AdaptedRows& rows : batch.adapted)
    passes.try_emplace(&rows.adapter->weights, rows.adapter->weights.paged(), batch.more_to_come);
  backends_.at(draft.model.device())->Run(draft.model, batch, [&](const StepResult& result) {
    for (BatchedJob* job : draft.jobs) {
      job->retries_ = false;
      try {
        if (const BoundAdapter* adapter = job->model_->bound_adapter()) adapter->Verify();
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
  std::ranges::stable_sort(order, {}, [](const BatchedJob* job) {
    return std::tuple(!job->retries_, !job->decoding(), job->last_step_);
  });

  // An adapter's steps take a little more room than its base's.
  const auto adapted =
      std::ranges::find_if(order, [](const BatchedJob* job) { return job->model_->adapter() != nullptr; });
  Draft draft{.model = *(adapted == order.end() ? youngest : **adapted).model_};
  bool failed = false;
  for (BatchedJob* job : order) {
    try {
      Add(draft, *job);
    } catch (...) {
      job->failure_ = CurrentError();
      failed = true;
    }
  }
  if (draft.jobs.empty()) return failed || BreakStalemate(youngest);

  stuck_since_.reset();
  CountStep(std::ssize(draft.jobs));
  for (BatchedJob* job : draft.jobs) job->last_step_ = steps_;
  try {
    Run(draft);
  } catch (...) {
    const Error error = stopping_() ? StoppingError() : CurrentError();
    for (BatchedJob* job : draft.jobs) Fail(*job, error);
  }
  return true;
}

// Admission sees to it that the oldest sequence can finish, but a lower budget, a pinned model or a full disk
// can take its room afterwards.
bool Batcher::BreakStalemate(BatchedJob& youngest) {
  const Clock::time_point now = Clock::now();
  stuck_since_ = stuck_since_.value_or(now);
  if (now - *stuck_since_ < kLongestStalemate) return false;
  youngest.failure_ = Error(ErrorCode::kResourceExhausted,
                            "the room that this sequence started with is gone, from memory and from disk; "
                            "raise --memory or --disk");
  return true;
}

}  // namespace ballast
