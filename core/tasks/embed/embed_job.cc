#include "core/tasks/embed/embed_job.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/estimate/footprint.h"
#include "core/scheduler/batch_lane.h"
#include "core/tasks/embed/embed_input.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

// An embed request as it is admitted: tokenized, validated and sized, once.
struct PreparedEmbedding : EmbedInput {
  PreparedEmbedding(const JobServices& services, const Model& model, const EmbedRequest& request)
      : EmbedInput(request, model, services.memory),
        empty_result{.version = model.folder().version,
                     .count = count(),
                     .width = std::ssize(model.pooling().modes) * model.network().hidden,
                     .labels = model.scoring().labels,
                     .tokens = std::ssize(ids),
                     .hidden = model.network().hidden} {
    Embeddings& result = empty_result;
    for (int64_t i = 0; i < result.count; ++i) result.longest = std::max(result.longest, LengthOf(i));
    const int64_t padded = result.count * result.longest;
    hidden_state_values = request.want_hidden_states ? SaturatingMul(padded, result.hidden) : 0;
    padded_ids = request.want_ids ? padded : 0;
    reply_bytes = kReplyCopies * 4 *
                  (result.count * (result.width + 2 * std::ssize(result.labels) + 1) + hidden_state_values +
                   2 * padded_ids + 16 * std::ssize(result.labels));
    step = services.lanes.RoomFor(model, {std::min(result.tokens, std::max(result.longest, kStepTokens))});
  }

  Embeddings empty_result;  // With its sizes, and no values.
  int64_t hidden_state_values = 0;
  int64_t padded_ids = 0;
  int64_t reply_bytes = 0;
  StepRoom step;
};

class EmbedJob final : public BatchedJob {
 public:
  EmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
           std::function<void(Embeddings)> send)
      : BatchedJob(caller), services_(services), request_(std::move(request)), send_(std::move(send)) {}

  Admission Start(bool its_turn) override {
    Lease model = AcquireKind(services_.registry, request_.model, ModelKind::kEncoder, opening_);
    if (!model) return Admission::kAwaitsLoad;

    const auto prepare = [&] { return std::make_unique<PreparedEmbedding>(services_, *model, request_); };
    const auto admit = [&](std::unique_ptr<PreparedEmbedding>& input) {
      RequireRoom(services_, *model, input->step, input->reply_bytes + input->heap.bytes(),
                  Format("embedding {} sequences of up to {} tokens on model {}", input->count(),
                         input->empty_result.longest, Quoted(model->name())),
                  "send fewer at once, or ");
      if (!its_turn) return false;
      StepMemory::Hold hold = services_.lanes.step_memory().Keep(input->step);
      reply_ = std::make_shared<Reservation>(
          services_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, input->reply_bytes));
      hold_ = std::move(hold);
      input_ = std::move(input);
      return true;
    };
    if (!prepared_.Try(*model, prepare, admit)) return Admission::kNeedsRoom;

    caller_.HoldReply(reply_);
    model_ = std::move(model);
    result_ = input_->empty_result;
    result_.vectors.resize(result_.count * stride());
    result_.hidden_states.resize(input_->hidden_state_values);
    result_.ids.resize(input_->padded_ids, -1);
    for (int64_t i = 0; i < result_.count; ++i) LookUp(i);
    Enter(services_.lanes);
    return Admission::kStarted;
  }

 private:
  bool cacheable() const { return !request_.want_hidden_states && services_.cache.capacity() > 0; }
  // Until the end, each embedding is followed by its logits.
  int64_t stride() const { return result_.width + std::ssize(result_.labels); }
  std::span<float> VectorOf(int64_t index) {
    return std::span(result_.vectors).subspan(index * stride(), stride());
  }

  void Separate() {
    const int64_t width =
        request_.dimensions.value_or(model_->pooling().DefaultWidth(model_->network().hidden));
    const Scoring& scoring = model_->scoring();
    const bool scored = request_.scores != EmbedRequest::Scores::kNone;
    result_.logits.reserve(result_.count * result_.labels.size());
    result_.scores.resize(scored ? result_.count * result_.labels.size() : 0);
    for (int64_t i = 0; i < result_.count; ++i) {
      const std::span<float> logits = VectorOf(i).subspan(result_.width);
      if (scored) {
        Scoring::Apply(
            request_.scores == EmbedRequest::Scores::kOfLabels ? scoring.of_labels : scoring.of_relevance,
            logits, std::span(result_.scores).subspan(result_.logits.size()));
      }
      result_.logits.insert(result_.logits.end(), logits.begin(), logits.end());
      std::memmove(&result_.vectors[i * width], VectorOf(i).data(), width * sizeof(float));
      if (request_.dimensions && width < result_.width && model_->pooling().normalize)
        ScaleToUnitLength(std::span(result_.vectors).subspan(i * width, width));
    }
    result_.width = width;
    result_.vectors.resize(result_.count * width);
  }

  Digest KeyOf(int64_t index) const {
    const EmbedInput& input = *input_;
    return CacheRoot(*model_)
        .With("embed")
        .WithNumbers(input.unpooled)
        .WithAll(input.PartOf(input.ids, index))
        .WithAll(input.PartOf(input.types, index))
        .WithAll(input.PartOf(input.attended, index));
  }

  void LookUp(int64_t index) {
    if (request_.want_ids)
      std::ranges::copy(input_->PartOf(input_->ids, index), &result_.ids[index * result_.longest]);
    if (const CachedResult* cached = cacheable() ? services_.cache.FindResult(KeyOf(index)) : nullptr) {
      std::ranges::copy(cached->values, VectorOf(index).begin());
      result_.cached_tokens += input_->LengthOf(index);
    } else {
      missing_.push_back(static_cast<int32_t>(index));
    }
  }

  Progress Continue() override {
    if (next_ < missing_.size()) return Progress::kWantsStep;
    const bool fits =
        std::ssize(missing_) * ActivationCache::ResultBytes(stride()) <= services_.cache.capacity();
    for (const int32_t index : missing_) {
      if (!cacheable()) break;
      services_.cache.AddResult(
          KeyOf(index), model_->identity(), {}, VectorOf(index),
          fits ? ActivationCache::Entry::kMayEvict : ActivationCache::Entry::kOnlyIfRoom);
    }
    Separate();
    send_(std::move(result_));
    return Progress::kDone;
  }

  // Whole sequences, side by side with no padding.
  int64_t Offer(int64_t most, bool leads) override {
    int64_t tokens = 0;
    for (size_t i = next_; i < missing_.size(); ++i) {
      const int64_t length = input_->LengthOf(missing_[i]);
      if (tokens + length > most && (tokens > 0 || !leads)) break;
      tokens += length;
    }
    return tokens;
  }

  bool Join(int64_t tokens, Batch& batch) override {
    const EmbedInput& input = *input_;
    first_segment_ = batch.segments.size();
    for (end_ = next_; tokens > 0; ++end_) {
      const int64_t index = missing_[end_];
      const int64_t length = input.LengthOf(index);
      batch.segments.push_back({.first_row = std::ssize(batch.ids),
                                .count = length,
                                .attended = input.PartOf(input.attended, index)});
      std::ranges::copy(input.PartOf(input.ids, index), std::back_inserter(batch.ids));
      std::ranges::copy(input.PartOf(input.types, index), std::back_inserter(batch.types));
      const int64_t padding = model_->network().padding_id.value_or(-1);
      for (int64_t position = padding; const TokenId id : input.PartOf(input.ids, index))
        batch.positions.push_back(static_cast<int32_t>(id == padding ? padding : ++position));
      tokens -= length;
    }
    batch.more_to_come = batch.more_to_come || end_ < missing_.size();
    return true;
  }

  int64_t Rewind() override { return static_cast<int64_t>(next_); }

  void Take(const Batch& batch, const StepResult& step) override {
    const Rows& states = step.rows;
    for (size_t at = first_segment_; next_ < end_; ++next_, ++at) {
      const Segment& segment = batch.segments[at];
      const int64_t index = missing_[next_];
      const float* own = states[segment.first_row];
      std::vector<uint8_t> pooled(segment.attended.begin(), segment.attended.end());
      std::fill_n(pooled.begin(), input_->unpooled, 0);
      model_->pooling().Apply(own, states.width, pooled, VectorOf(index).data());
      std::copy_n(step.scores[static_cast<int64_t>(at)], step.scores.width,
                  VectorOf(index).subspan(result_.width).begin());
      if (!std::ranges::all_of(VectorOf(index), [](float value) { return std::isfinite(value); })) {
        FailFile("the model's embedding is not made of numbers: its weights are damaged");
      }
      if (request_.want_hidden_states)
        std::copy_n(own, segment.count * states.width,
                    &result_.hidden_states[index * result_.longest * states.width]);
    }
  }

  JobServices services_;
  EmbedRequest request_;
  std::function<void(Embeddings)> send_;
  Registry::Pending opening_;
  KeptInput<PreparedEmbedding> prepared_{services_.waiting};

  StepMemory::Hold hold_;
  std::shared_ptr<Reservation> reply_;
  std::unique_ptr<PreparedEmbedding> input_;
  Embeddings result_;
  std::vector<int32_t> missing_;  // The sequences that the cache does not have.
  size_t next_ = 0;               // Those from here to end_ are in the step.
  size_t end_ = 0;
  size_t first_segment_ = 0;
};

}  // namespace

std::unique_ptr<Job> MakeEmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
                                  std::function<void(Embeddings)> send) {
  return std::make_unique<EmbedJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
