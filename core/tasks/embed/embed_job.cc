#include "core/tasks/embed/embed_job.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/estimate/footprint.h"
#include "core/tasks/embed/embed_input.h"
#include "core/tasks/embed/encoder_job.h"
#include "core/tasks/input_bytes.h"
#include "core/tasks/kept_input.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

// An embed request as it is admitted: tokenized, validated and sized, once.
struct PreparedEmbedding : EmbedInput {
  PreparedEmbedding(const EmbedRequest& request, const Model& model, MemoryManager& memory)
      : EmbedInput(request, model, memory),
        empty_result{.version = model.folder().version,
                     .count = count(),
                     .width = model.pooling().Width(model.network().hidden),
                     .tokens = std::ssize(ids),
                     .longest = Longest(),
                     .hidden = model.network().hidden} {
    Embeddings& result = empty_result;
    if (model.network().task == Task::kClassify) result.labels = model.scoring().labels;
    if (request.want_token_logits) result.token_labels = model.network().labels();
    const int64_t padded = result.count * result.longest;
    hidden_state_values = request.want_hidden_states ? SaturatingMul(padded, result.hidden) : 0;
    token_logits = SaturatingMul(padded, result.token_labels);
    padded_ids = request.want_ids ? padded : 0;
    const int64_t own_bytes =
        model.pooling().WorkingBytes(result.hidden) +
        kReplyCopies * 4 *
            (result.count * (result.width + 2 * std::ssize(result.labels) + 1) + hidden_state_values +
             token_logits + 2 * padded_ids + 16 * std::ssize(result.labels));
    needs = {*this, own_bytes};
  }

  Embeddings empty_result;  // With its sizes, and no values.
  int64_t hidden_state_values = 0;
  int64_t token_logits = 0;
  int64_t padded_ids = 0;
  EncoderNeeds needs;
};

class EmbedJob final : public EncoderJob {
 public:
  EmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
           std::function<void(Embeddings)> send)
      : EncoderJob(services, caller), request_(std::move(request)), send_(std::move(send)) {}

  Admission Start(bool its_turn) override {
    const auto acquire = [&] {
      return AcquireKind(services_.registry, request_.model, ModelKind::kEncoder, opening_);
    };
    const auto plan = [&](const Model& model) -> KeptInput<PreparedEmbedding>::Recipe {
      return {InputBytes(request_), [this, &model] {
                return std::make_unique<PreparedEmbedding>(request_, model, services_.memory);
              }};
    };
    const auto admit = [&](const Lease& model, std::unique_ptr<PreparedEmbedding>& input) {
      if (!Commit(*model, *input, input->needs, "embedding", its_turn)) return false;
      model_ = model;
      input_ = std::move(input);
      return true;
    };
    const Admission admission = prepared_.Try(acquire, plan, admit);
    if (admission != Admission::kStarted) return admission;

    result_ = input_->empty_result;
    result_.vectors.resize(result_.count * stride());
    result_.hidden_states.resize(input_->hidden_state_values);
    result_.token_logits.resize(input_->token_logits);
    result_.ids.resize(input_->padded_ids, -1);
    for (int64_t i = 0; i < result_.count; ++i) LookUp(i);
    caller_.trace().AdvancePrompt(result_.cached_tokens, result_.cached_tokens);
    Enter(services_.lanes);
    return Admission::kStarted;
  }

 private:
  bool cacheable() const {
    return !request_.want_hidden_states && !request_.want_token_logits && services_.cache.capacity() > 0;
  }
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
      if (request_.dimensions && width < result_.width && model_->pooling().normalizes())
        ScaleToUnitLength(std::span(result_.vectors).subspan(i * width, width));
    }
    result_.width = width;
    result_.vectors.resize(result_.count * width);
  }

  Digest KeyOf(int64_t index) const {
    const EmbedInput& input = *input_;
    return model_->CacheRoot(caller_.owner())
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
      to_run_.push_back(static_cast<int32_t>(index));
    }
  }

  Progress Continue() override {
    if (has_more()) return Progress::kWantsStep;
    const bool fits =
        std::ssize(to_run_) * ActivationCache::ResultBytes(stride()) <= services_.cache.capacity();
    for (const int32_t index : to_run_) {
      if (!cacheable()) break;
      services_.cache.AddResult(
          KeyOf(index), model_->identity(), {}, VectorOf(index),
          fits ? ActivationCache::Entry::kMayEvict : ActivationCache::Entry::kOnlyIfRoom);
    }
    Separate();
    send_(std::move(result_));
    return Progress::kDone;
  }

  const EncoderInput& input() const override { return *input_; }

  void TakeOutputs(std::span<const Output> outputs) override {
    std::vector<SentencePooling::Sequence> pooled;
    pooled.reserve(outputs.size());
    for (const auto& [index, states, scores] : outputs) {
      pooled.push_back(
          {states, input_->PartOf(input_->attended, index), input_->unpooled, VectorOf(index).data()});
      std::copy_n(scores.data, result_.labels.size(), VectorOf(index).subspan(result_.width).begin());
      const int64_t first = index * result_.longest;
      if (request_.want_hidden_states)
        std::copy_n(states.data, states.count * states.width, &result_.hidden_states[first * states.width]);
      if (request_.want_token_logits)
        std::copy_n(scores.data, scores.count * scores.width, &result_.token_logits[first * scores.width]);
    }
    model_->pooling().Apply(pooled);
    for (const Output& output : outputs) RequireNumbers(VectorOf(output.index));
  }

  EmbedRequest request_;
  std::function<void(Embeddings)> send_;
  Registry::Pending opening_;
  KeptInput<PreparedEmbedding> prepared_{services_, caller_};
  std::unique_ptr<PreparedEmbedding> input_;
  Embeddings result_;
};

}  // namespace

std::unique_ptr<Job> MakeEmbedJob(const JobServices& services, EmbedRequest request, Caller& caller,
                                  std::function<void(Embeddings)> send) {
  return std::make_unique<EmbedJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
