#include "core/tasks/embed/encoder_job.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/tasks/request_checks.h"

namespace ballast {

bool EncoderJob::Commit(const Model& model, const EncoderInput& input, EncoderNeeds& needs,
                        std::string_view doing, bool its_turn) {
  auto& [longest, step, own_bytes] = needs;
  if (step.empty())
    step = services_.lanes.RoomFor(model, {std::min(std::ssize(input.ids), std::max(longest, kStepTokens))});
  RequireRoom(services_, model, step, own_bytes + input.heap.bytes(),
              Format("{} {} sequences of up to {} tokens on model {}", doing, input.count(), longest,
                     Quoted(model.name())),
              "send fewer at once, or ");
  demand_ = DemandOf(services_, model, step, own_bytes, CeilDiv(std::ssize(input.ids), kStepTokens));
  if (!its_turn) return false;
  StepMemory::Hold hold = services_.lanes.step_memory().Keep(step);
  reply_ = std::make_shared<Reservation>(
      services_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, own_bytes));
  hold_ = std::move(hold);
  caller_.HoldReply(reply_);
  caller_.trace().AddPrompt(std::ssize(input.ids));
  workload_ = {input.count(), longest};
  return true;
}

int64_t EncoderJob::Pending() const {
  int64_t tokens = 0;
  for (size_t i = next_; i < to_run_.size() && tokens < kStepTokens; ++i)
    tokens += input().LengthOf(to_run_[i]);
  return tokens;
}

int64_t EncoderJob::Offer(int64_t most, bool leads) {
  int64_t tokens = 0;
  for (size_t i = next_; i < to_run_.size(); ++i) {
    const int64_t length = input().LengthOf(to_run_[i]);
    if (tokens + length > most && (tokens > 0 || !leads)) break;
    tokens += length;
  }
  return tokens;
}

bool EncoderJob::Join(int64_t tokens, Batch& batch) {
  const EncoderInput& all = input();
  first_segment_ = batch.segments.size();
  for (end_ = next_; tokens > 0; ++end_) {
    const int64_t index = to_run_[end_];
    const int64_t length = all.LengthOf(index);
    batch.segments.push_back(
        {.first_row = std::ssize(batch.ids), .count = length, .attended = all.PartOf(all.attended, index)});
    std::ranges::copy(all.PartOf(all.ids, index), std::back_inserter(batch.ids));
    std::ranges::copy(all.PartOf(all.types, index), std::back_inserter(batch.types));
    const int64_t padding = model_->network().padding_id.value_or(-1);
    for (int64_t position = padding; const TokenId id : all.PartOf(all.ids, index))
      batch.positions.push_back(static_cast<int32_t>(id == padding ? padding : ++position));
    tokens -= length;
  }
  batch.more_to_come = batch.more_to_come || end_ < to_run_.size();
  return true;
}

void EncoderJob::Take(const Batch& batch, const StepResult& step) {
  const bool by_token = ScoresTokens(model_->network().task);
  std::vector<Output> outputs;
  for (size_t at = first_segment_; next_ < end_; ++next_, ++at) {
    const Segment& segment = batch.segments[at];
    outputs.push_back({.index = to_run_[next_],
                       .states = step.rows.Slice(segment.first_row, segment.count),
                       .scores = by_token ? step.scores.Slice(segment.first_row, segment.count)
                                          : step.scores.Slice(static_cast<int64_t>(at), 1)});
    caller_.trace().AdvancePrompt(segment.count, /*cached=*/0);
    const Rows& scores = outputs.back().scores;
    RequireNumbers(std::span(scores.data, scores.count * scores.width));
  }
  TakeOutputs(outputs);
  services_.advisor.Review(caller_, *model_, workload_);
}

void EncoderJob::RequireNumbers(std::span<const float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    FailFile("the model's output is not made of numbers: its weights are damaged");
}

}  // namespace ballast
