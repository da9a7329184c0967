#include "core/tasks/generate/sequence.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/nn/step_size.h"

namespace ballast {
namespace {

constexpr int kMostDamages = 3;
// Admission expects an answer of this length, and preemption deals with those that go on.
constexpr int64_t kLikelyNewTokens = 256;

StatePool::Member MemberFor(StatePool& pool, const Sequence::Setup& setup, int64_t prompt_tokens,
                            int64_t most_tokens) {
  const StateLayout& layout = setup.layout;
  if (setup.expendable) return {pool, layout};
  return {pool, layout, layout.PeakBytes(most_tokens, kStepTokens),
          layout.PeakBytes(std::min(most_tokens, prompt_tokens + kLikelyNewTokens), kStepTokens)};
}

}  // namespace

Sequence::Sequence(const Services& services, const Setup& setup, std::span<const TokenId> prompt,
                   int64_t most_tokens, const MessageEnds& messages)
    : services_(services),
      model_(setup.model),
      owner_(setup.owner),
      root_(setup.root),
      short_context_(setup.short_context),
      prompt_tokens_(std::ssize(prompt)),
      messages_(messages),
      most_tokens_(most_tokens),
      member_(MemberFor(services.pool, setup, prompt_tokens_, most_tokens)),
      prefixes_(NewPrefixReuse(prompt_tokens_)),
      counted_(setup.expendable) {
  tokens_.reserve(most_tokens);
  tokens_.assign(prompt.begin(), prompt.end());
}

bool Sequence::Extend(int64_t most_tokens, const std::function<void()>& commit,
                      const std::function<void()>& undo) {
  const int64_t peak_bytes = member_.state.layout().PeakBytes(most_tokens, kStepTokens);
  if (!member_.Extend(peak_bytes, services_.idle, commit, undo)) return false;
  most_tokens_ = most_tokens;
  tokens_.reserve(most_tokens);
  return true;
}

void Sequence::Resume(SequenceState state) {
  if (state.size() >= prompt_tokens_) return;  // The last token must be run, for its logits.
  if (IsLong(state.size()) != IsLong(prompt_tokens_)) return;
  cached_tokens_ = state.size();
  member_.state = std::move(state);
}

void Sequence::Append(TokenId token) {
  tokens_.push_back(token);
  const int64_t length = std::ssize(tokens_);
  if (IsLong(length) == IsLong(length - 1)) return;
  StartOver();
  prefixes_ = NewPrefixReuse(length);
}

int64_t Sequence::TokensBeforeLong() const {
  const int64_t length = std::ssize(tokens());
  return short_context_ && !IsLong(length) ? *short_context_ - length : kSaturated;
}

std::unique_ptr<PrefixReuse> Sequence::NewPrefixReuse(int64_t tokens) {
  const Digest root = IsLong(tokens) ? root_.With("long") : root_;
  return std::make_unique<PrefixReuse>(services_.cache, member_, owner_, root, prompt_tokens_, messages_);
}

void Sequence::Reuse() {
  if (services_.cache.capacity(member_.state.layout().home()) == 0 || (counted_ && pending() == 1)) return;
  const int64_t before = member_.state.size();
  prefixes_->Skip(tokens_);
  const int64_t gained = member_.state.size() - before;
  if (!counted_ && before == 0) services_.cache.CountPrefix(gained > 0);
  counted_ = true;
  if (std::ssize(tokens_) == prompt_tokens_)
    cached_tokens_ = std::min(cached_tokens_ + gained, member_.state.size());
}

bool Sequence::Join(int64_t count, Batch& batch) {
  if (!member_.Grow(count)) return false;
  SequenceState& state = member_.state;
  step_start_ = state.size();
  batch.segments.push_back({.first_row = std::ssize(batch.ids),
                            .count = count,
                            .state = &state,
                            .snapshots = prefixes_->PrepareSnapshots(tokens_, count, services_.memory),
                            .known_tokens = std::ssize(tokens_)});
  for (int64_t at = step_start_; at < step_start_ + count; ++at) {
    batch.ids.push_back(tokens_[at]);
    batch.positions.push_back(static_cast<int32_t>(at));
  }
  state.Extend(count);
  member_.stepping = true;
  return true;
}

int64_t Sequence::MakeRoomForDraft(int64_t count) {
  count = std::min({count, TokensBeforeLong(), prefixes_->TokensBeforeSnapshot()});
  const int64_t size = member_.state.size();
  return member_.GrowIfRoom(count) ? count : RoundUp(size, kBlockTokens) - size;
}

void Sequence::JoinDraft(std::span<const TokenId> draft, Batch& batch) {
  for (const TokenId token : draft) {
    batch.logit_rows.push_back(static_cast<int32_t>(batch.ids.size()));
    batch.ids.push_back(token);
    batch.positions.push_back(static_cast<int32_t>(tokens_.size()));
    tokens_.push_back(token);
  }
  drafted_ = std::ssize(draft);
  batch.segments.back().count += drafted_;
  batch.segments.back().drafted = drafted_;
  member_.state.Extend(drafted_);
}

void Sequence::EndStep(int64_t accepted) {
  member_.stepping = false;
  const int64_t rejected = std::exchange(drafted_, 0) - accepted;
  tokens_.resize(tokens_.size() - rejected);
  member_.state.Reject(rejected);
  prefixes_->ExtendKeys(tokens_);
  if (!member_.state.damaged()) {
    prefixes_->Publish(most_tokens_);
    member_.state.Slide();
    return;
  }
  prefixes_->DropSnapshots();
  if (++damages_ > kMostDamages)
    FailFile("state that is spilled to the state folder keeps coming back damaged; check its disk");
  Log(LogLevel::kWarning, "spilled state of {} is damaged, and is being recomputed", Quoted(model_));
  StartOver();
}

int64_t Sequence::Rewind() {
  member_.stepping = false;
  prefixes_->DropSnapshots();
  if (!member_.state.Retract(step_start_)) StartOver();
  return step_start_;
}

SequenceState Sequence::TakeState() {
  return std::exchange(member_.state, SequenceState(member_.state.layout()));
}

void Sequence::StartOver() {
  member_.state.Clear();
  if (std::ssize(tokens_) == prompt_tokens_) cached_tokens_ = 0;
}

}  // namespace ballast
