#include "core/scheduler/batch_lane.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/catalog/placed_network.h"
#include "core/kernels/matmul.h"
#include "core/kernels/parallel.h"
#include "core/scheduler/picker_scratch.h"

namespace ballast {
namespace {

constexpr auto kLongestStalemate = std::chrono::seconds(60);

}  // namespace

// One pass over a network's weights.
class BatchLane::Step final : public PlannedStep {
 public:
  Step(Backend& backend, MemoryManager& memory, Model& model, const std::atomic<bool>& stopping)
      : PlannedStep(stopping),
        backend_(backend),
        memory_(memory),
        placed_(PlacedNetworkOf(model)),
        weights_(model.weights()) {
    batch_.abandoned = [this] { return Abandoned(); };
  }

  Batch& batch() { return batch_; }
  const StepResult& result() const { return result_; }
  void AddPicker(BatchedJob& job) { pickers_.push_back(&job); }
  // For a job that has added guesses to the last segment.
  void AddDrafter(BatchedJob& job) { drafters_.emplace_back(&job, batch_.segments.size() - 1); }
  std::optional<StepDrafts>& drafts() { return drafts_; }

  // For one that has succeeded.
  void RecordCosts() {
    if (!drafts_) return;
    drafts_->costs().AddStep(std::ssize(batch_.ids), Elapsed() - drafting_time_);
    const int64_t passes = drafts_->passes() == nullptr ? 0 : drafts_->passes()->short_passes();
    if (passes > 0) drafts_->costs().AddDraftPass(drafting_time_ / passes);
  }

 private:
  void Compute() override {
    if (drafts_ && drafts_->passes() != nullptr) {
      drafts_->passes()->Run(batch_);
      drafting_time_ = Elapsed();
    }
    std::map<WeightStore*, WeightStore::Pass> passes;
    for (const AdaptedRows& rows : batch_.adapted)
      passes.try_emplace(&rows.adapter->weights, rows.adapter->weights,
                         PassOptions{.looping = batch_.more_to_come});
    result_ = backend_.Run(placed_, weights_, batch_);
    if (!pickers_.empty()) PickTokens();
    for (const auto& [job, segment] : drafters_) result_.accept(batch_.segments[segment], job->accepted());
  }

  void PickTokens() {
    const int64_t tasks = std::min({std::ssize(pickers_), int64_t{ComputeThreads()}, kMostPickers});
    const PickerScratch scratch(memory_, result_.rows.width, tasks);
    ParallelFor(tasks, [&](int64_t task) {
      for (int64_t i = task; i < std::ssize(pickers_); i += tasks)
        pickers_[i]->Pick(result_, scratch.Of(task));
    });
  }

  Backend& backend_;
  MemoryManager& memory_;
  const PlacedNetwork placed_;
  WeightStore& weights_;
  Batch batch_;
  std::vector<BatchedJob*> pickers_;
  std::optional<StepDrafts> drafts_;
  std::vector<std::pair<BatchedJob*, size_t>> drafters_;
  Clock::duration drafting_time_{};
  StepResult result_;
};

BatchedJob::~BatchedJob() {
  if (lane_) lane_->Leave(*this);
  if (model_) model_->Rest();
}

Lane* BatchedJob::lane() { return lane_.get(); }

void BatchedJob::Enter(Lanes& lanes) {
  lane_ = lanes.OfNetwork(*model_);
  lane_->Enter(*this);
}

Job::Progress BatchedJob::Advance() {
  if (failure_) throw Error(*failure_);
  return Continue();
}

BatchLane::BatchLane(Lanes& lanes) : lanes_(lanes), room_(lanes.step_memory()) {}

BatchLane::~BatchLane() = default;

// A step of a few tokens takes as long as reading the weights does.
int64_t BatchLane::CostOf(int64_t tokens) const {
  constexpr int64_t kTokensAsLongAsReading = 8;
  return any_model().description().parameters * std::max(tokens, kTokensAsLongAsReading);
}

int64_t BatchLane::CostOfNext(std::span<Job* const> ready) const {
  int64_t tokens = 0;
  for (const BatchedJob* job : MembersAmong(ready)) tokens += job->Pending();
  return CostOf(std::min(tokens, kStepTokens));
}

Party BatchLane::PartyOf(const BatchedJob& job) { return {job.caller_.owner(), job.model_->name()}; }

std::vector<BatchedJob*> BatchLane::InTurn(std::vector<BatchedJob*> jobs) {
  std::ranges::stable_sort(jobs, {}, &BatchedJob::last_step_);
  std::vector<BatchedJob*> decodes;
  std::vector<BatchedJob*> prefills;
  for (BatchedJob* job : jobs) {
    job->decodes_ = job->decoding();
    (job->decodes_ ? decodes : prefills).push_back(job);
  }
  decode_turns_.Arrange(decodes, PartyOf);
  prefill_turns_.Arrange(prefills, PartyOf);
  jobs = std::move(decodes);
  jobs.insert(prefill_leads_ ? jobs.begin() : jobs.end(), prefills.begin(), prefills.end());
  std::ranges::stable_partition(jobs, &BatchedJob::retries_);
  return jobs;
}

// Only the first of each kind has had a turn, since the others may have got no more than what it left.
void BatchLane::NoteTurns(std::span<BatchedJob* const> offered) {
  const auto decode = std::ranges::find_if(jobs_, &BatchedJob::decodes_);
  const auto prefill = std::ranges::find_if_not(jobs_, &BatchedJob::decodes_);
  if (decode != jobs_.end()) decode_turns_.Take(PartyOf(**decode));
  if (prefill != jobs_.end()) prefill_turns_.Take(PartyOf(**prefill));
  prefill_leads_ = prefill == jobs_.end() && !std::ranges::all_of(offered, &BatchedJob::decodes_);
}

Lane::Planned BatchLane::Plan(std::span<Job* const> ready, const Turn& turn) {
  std::vector<BatchedJob*> members = MembersAmong(ready);
  BatchedJob& youngest = *members.back();
  const std::vector<BatchedJob*> order = InTurn(std::move(members));

  // An adapter's steps take a little more room than its base's.
  const auto adapted =
      std::ranges::find_if(order, [](const BatchedJob* job) { return job->model_->adapter() != nullptr; });
  Model& sized = *(adapted == order.end() ? youngest : **adapted).model_;
  step_ = std::make_unique<Step>(lanes_.BackendOf(sized), lanes_.memory(), sized, turn.stopping);
  // A GPU's libraries round differently for each size of product, so there a draft could change an answer.
  if (sized.device() == kHost && 2 * std::ssize(order) <= kDraftedStepTokens &&
      std::ranges::all_of(order, &BatchedJob::decodes_))
    step_->drafts().emplace(lanes_, room_, sized, step_->batch(), std::ssize(order));

  bool failed = false;
  for (BatchedJob* job : order) {
    try {
      Add(*job, sized, order.size() == 1 ? LongestStep(*job, sized) : kStepTokens, turn.alone);
    } catch (...) {
      job->failure_ = CurrentError();
      failed = true;
    }
  }
  if (jobs_.empty()) {
    EndStep();
    return {.failed_jobs = failed || (turn.alone && BreakStalemate(youngest))};
  }

  NoteTurns(order);
  lanes_.EndStall();
  lanes_.CountStep(std::ssize(jobs_));
  for (BatchedJob* job : jobs_) job->last_step_ = lanes_.steps();
  try {
    Settle();
  } catch (...) {
    FailStep(CurrentError());
    EndStep();
    return {.failed_jobs = true};
  }
  PinState(1);
  return {.step = step_.get(), .failed_jobs = failed, .cost = CostOf(std::ssize(step_->batch().ids))};
}

// A longer step takes only memory that nobody has been promised, and leaves half of that for snapshots and
// newcomers.
int64_t BatchLane::LongestStep(BatchedJob& job, const Model& model) const {
  const int64_t longest = lanes_.BackendOf(model).LongestStep(model.weights());
  if (job.decoding() || !model.network().generates() || longest == kStepTokens) return kStepTokens;
  const DeviceId device = model.device();
  const int64_t offered = job.Offer(longest, /*leads=*/true);
  // A last piece of a few tokens has other kernels, and so a step of its own.
  int64_t tokens = offered % kStepTokens < kLeastTokensToPack ? offered - offered % kStepTokens : offered;
  const auto bytes_for = [&](int64_t count) {
    return lanes_.RoomFor(model, {count, 1, job.length()}).at(device) +
           model.layout().PeakBytes(count, count);
  };
  const int64_t spare = lanes_.memory().Snapshot(device).uncommitted() / 2;
  for (; tokens > kStepTokens; tokens = RoundUp(tokens, kStepTokens) - kStepTokens) {
    if (bytes_for(tokens) - lanes_.RoomFor(model, {kStepTokens, 1, job.length()}).at(device) <= spare)
      return tokens;
  }
  return kStepTokens;
}

// Takes all that the job offers if there is room for so large a step, and otherwise half as much, and so on.
void BatchLane::Add(BatchedJob& job, const Model& model, int64_t step_tokens, bool alone) {
  const bool leads = jobs_.empty();
  if (!leads && (job.retries_ || jobs_[0]->retries_)) return;
  Batch& batch = step_->batch();
  const int64_t first_row = std::ssize(batch.ids);
  const int64_t longest = std::max(longest_, job.length());
  for (int64_t most = step_tokens - first_row; most > 0;) {
    const int64_t tokens = job.Offer(most, leads);
    if (tokens == 0) return;
    const int64_t scored = scored_ + (job.scores() ? tokens - 1 : 0);
    const StepRoom room =
        lanes_.RoomFor(model, {first_row + tokens, std::ssize(jobs_) + 1, longest, scored, drafted_});
    if (!room_.Cover(room)) {
      // A smaller piece would round differently.
      if (leads && !alone && tokens <= kStepTokens) return;
      most = tokens > kStepTokens ? kStepTokens : std::min(most, tokens) / 2;
      continue;
    }
    if (!job.Join(tokens, batch)) return;
    if (step_->drafts()) job.JoinDraft(*step_->drafts());
    const int64_t drafted = step_->drafts() ? batch.segments.back().drafted : 0;
    if (drafted > 0) step_->AddDrafter(job);
    if (BoundAdapter* adapter = job.model_->bound_adapter())
      batch.adapted.push_back({first_row, tokens + drafted, adapter});
    step_->AddCaller(job.caller_);
    jobs_.push_back(&job);
    longest_ = std::max(longest, job.length() + drafted);
    drafted_ += drafted;
    scored_ = scored;
    return;
  }
}

void BatchLane::Settle() {
  for (BatchedJob* job : jobs_) job->Settle();
  for (BatchedJob* job : jobs_) {
    if (job->picks()) step_->AddPicker(*job);
  }
  Batch& batch = step_->batch();
  batch.spilled = std::ranges::any_of(batch.segments, [](const Segment& segment) {
    return segment.state != nullptr && segment.state->spilled();
  });
}

void BatchLane::PinState(int pins) {
  for (const Segment& segment : step_->batch().segments) {
    if (segment.state == nullptr) continue;
    for (const BlockPtr& block : segment.state->blocks()) block->AddPins(pins);
  }
}

void BatchLane::Commit() {
  PinState(-1);
  if (const std::optional<Error>& failure = step_->failure()) {
    FailStep(*failure);
  } else {
    Deliver();
  }
  EndStep();
}

void BatchLane::Deliver() {
  step_->RecordCosts();
  for (BatchedJob* job : jobs_) {
    job->retries_ = false;
    try {
      if (const BoundAdapter* adapter = job->model_->bound_adapter()) adapter->Verify();
      job->Take(step_->batch(), step_->result());
    } catch (...) {
      job->failure_ = CurrentError();
    }
  }
}

// A GPU that has run out of memory has shed what it could, so each job tries again alone. It fails if that
// happens twice at the same place.
void BatchLane::FailStep(const Error& error) {
  for (BatchedJob* job : jobs_) {
    job->retries_ = false;
    if (error.code() == ErrorCode::kDeviceFull) {
      const int64_t reached = job->Rewind();
      job->retries_ = reached > job->refused_at_;
      job->refused_at_ = reached;
    }
    if (!job->retries_) job->failure_ = error;
  }
}

// Admission sees to it that the oldest sequence can finish, but a lower budget, a pinned model or a full disk
// can take its room afterwards.
bool BatchLane::BreakStalemate(BatchedJob& youngest) {
  if (lanes_.NoteStall() < kLongestStalemate) return false;
  youngest.failure_ = Error(ErrorCode::kResourceExhausted,
                            "the room that this sequence started with is gone, from memory and from disk; "
                            "raise --memory or --disk");
  return true;
}

void BatchLane::EndStep() {
  step_ = nullptr;
  room_.Clear();
  longest_ = 0;
  scored_ = 0;
  drafted_ = 0;
  jobs_.clear();
}

}  // namespace ballast
