#include "core/tasks/generate/prompt_scores.h"

#include <algorithm>
#include <utility>

#include "core/estimate/footprint.h"
#include "core/kernels/kv_layout.h"
#include "core/tasks/generate/sampler.h"
#include "core/text/text_piece.h"

namespace ballast {
namespace {

constexpr int64_t kScoredLogitBytes = 32 * kMiB;
constexpr int64_t kAllocationBytes = 24;  // What the heap may add to one.

// A prompt's token, and the likeliest in its place.
int64_t ScoresIn(const GenerateRequest& request, int64_t tokens) {
  return tokens * (request.prompt_logprobs.value_or(0) + 1);
}

}  // namespace

int64_t ScoredStepTokens(const Model& model) {
  // Whole blocks, so that a recurrent layer's chunks end where they would in any other prompt.
  const int64_t blocks = kScoredLogitBytes / (4 * kBlockTokens * model.network().vocabulary);
  return std::clamp(blocks * kBlockTokens, kBlockTokens, kStepTokens);
}

int64_t PromptScores::Bytes(const GenerateRequest& request, int64_t prompt_tokens) {
  constexpr int64_t kEachPosition = sizeof(PositionLogprobs) + sizeof(int64_t) + kAllocationBytes;
  constexpr int64_t kEachScore = sizeof(TokenLogprob) + kTextBytesPerToken;
  constexpr int64_t kEachInStep = sizeof(ScoredToken);
  return kKiB + prompt_tokens * kEachPosition + ScoresIn(request, prompt_tokens) * kEachScore +
         ScoresIn(request, std::min(prompt_tokens, kStepTokens)) * kEachInStep;
}

PromptScores::PromptScores(const Model& model, const GenerateRequest& request,
                           std::span<const TokenId> prompt, Reservation& charge)
    : tokenizer_(model.tokenizer()),
      request_(request),
      prompt_tokens_(std::ssize(prompt)),
      likeliest_(std::min(request.prompt_logprobs.value_or(0), model.network().vocabulary)),
      result_(std::make_shared<PromptLogprobs>()),
      spare_bytes_(ScoresIn(request, prompt_tokens_) * kTextBytesPerToken) {
  result_->charge = charge.Split(Bytes(request, prompt_tokens_), Lifetime::kRequest);
  result_->positions.reserve(prompt_tokens_);
  result_->text_offsets.reserve(prompt_tokens_ + 1);
  found_.reserve(ScoresIn(request, std::min(prompt_tokens_, kStepTokens)));
  if (request.text) unread_ = *request.text;
  const ScoredToken first{prompt[0]};
  Add({&first, 1});
}

void PromptScores::Join(Batch& batch) {
  const Segment& segment = batch.segments.back();
  const int64_t start = batch.positions[segment.first_row];
  // A token is scored by the logits of the one before it.
  const int64_t begin = std::ssize(result_->positions) - 1;
  const int64_t end = std::min(start + segment.count, prompt_tokens_ - 1);
  first_row_ = std::ssize(batch.logit_rows);
  rows_ = std::max<int64_t>(end - begin, 0);
  for (int64_t at = begin; at < end; ++at)
    batch.logit_rows.push_back(static_cast<int32_t>(segment.first_row + at - start));
}

void PromptScores::Score(std::span<const TokenId> prompt, const Rows& logits) {
  found_.clear();
  for (int64_t row = 0; row < rows_; ++row) {
    const std::span<const float> values(logits[first_row_ + row], logits.width);
    FindLogprobs(values, likeliest_).AddScores(values, prompt[result_->positions.size() + row], found_);
  }
}

void PromptScores::Keep() {
  for (std::span rest(found_); !rest.empty(); rest = rest.subspan(likeliest_ + 1))
    Add(rest.first(likeliest_ + 1));
}

void PromptScores::Add(std::span<const ScoredToken> position) {
  PositionLogprobs& added = result_->positions.emplace_back(PositionLogprobs{WithText(position[0])});
  added.likeliest.reserve(position.size() - 1);
  for (const ScoredToken& token : position.subspan(1)) added.likeliest.push_back(WithText(token));
  result_->text_offsets.push_back(characters_);
  if (tokenizer_ != nullptr) PassText(added.chosen);
}

TokenLogprob PromptScores::WithText(const ScoredToken& token) {
  if (tokenizer_ == nullptr) return {token.id, token.logprob};
  std::string bytes = tokenizer_->IsSpecial(token.id) ? std::string(tokenizer_->Spelling(token.id))
                                                      : tokenizer_->Decode(token.id, nothing_decoded_);
  if (bytes.capacity() > std::string().capacity())
    spare_bytes_ -= static_cast<int64_t>(bytes.capacity()) + kAllocationBytes;
  if (spare_bytes_ < 0) result_->charge.Grow(-std::exchange(spare_bytes_, 0));
  return {token.id, token.logprob, std::move(bytes)};
}

// The echo of token ids has no special tokens. A text has those that it spells, but not those that the
// tokenizer has added, nor the space that it may add after one.
void PromptScores::PassText(const TokenLogprob& token) {
  const bool special = tokenizer_->IsSpecial(token.id);
  nothing_decoded_ = nothing_decoded_ && special;
  std::string_view bytes = token.bytes;
  if (special && !unread_.starts_with(bytes)) return;
  if (request_.text) {
    if (bytes.starts_with(' ') && !unread_.starts_with(' ')) bytes.remove_prefix(1);
    bytes = unread_.substr(0, bytes.size());
    unread_.remove_prefix(bytes.size());
  }
  characters_ += CountChars(bytes);
}

std::shared_ptr<const PromptLogprobs> PromptScores::Finish() {
  result_->text_offsets.push_back(characters_ + CountChars(unread_));
  // A whole reply may be kept until requests that are still queued have ended, so its lifetime is one that
  // the scheduler does not wait for.
  Reservation& charge = result_->charge;
  if (request_.keeps_pieces && !request_.stream) charge = charge.Split(charge.bytes(), Lifetime::kModel);
  return std::move(result_);
}

}  // namespace ballast
