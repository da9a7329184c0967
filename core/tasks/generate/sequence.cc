#include "core/tasks/generate/sequence.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/base/log.h"
#include "core/estimate/footprint.h"

namespace ballast {
namespace {

constexpr int kMostDamages = 3;

// Admission expects an answer of this length, and preemption deals with those that go on.
constexpr int64_t kLikelyNewTokens = 256;

}  // namespace

Sequence::Sequence(const JobServices& services, const Model& model, const Digest& root,
                   std::span<const TokenId> prompt, int64_t most_tokens, int64_t peak_blocks)
    : services_(services),
      model_(model),
      root_(root),
      prompt_tokens_(std::ssize(prompt)),
      most_tokens_(most_tokens),
      member_(services.pool, model.state_shape(), peak_blocks,
              std::min(peak_blocks,
                       model.state_shape().PeakBlocks(prompt_tokens_ + kLikelyNewTokens, kStepTokens))) {
  tokens_.reserve(most_tokens);
  tokens_.assign(prompt.begin(), prompt.end());
  if (member_.state.shape().recurrent) ChooseSnapshots();
}

Sequence::~Sequence() {
  if (!model_.network().recurrent()) services_.cache.Touch(keys_);
}

bool Sequence::Extend(int64_t most_tokens, int64_t peak_blocks, const std::function<void()>& commit,
                      const std::function<void()>& undo) {
  if (!member_.Extend(peak_blocks, &services_.registry, commit, undo)) return false;
  most_tokens_ = most_tokens;
  tokens_.reserve(most_tokens);
  return true;
}

void Sequence::Resume(SequenceState state) {
  if (state.size() >= prompt_tokens_) return;  // The last token must be run, for its logits.
  cached_tokens_ = state.size();
  member_.state = std::move(state);
}

void Sequence::ExtendKeys() {
  while ((std::ssize(keys_) + 1) * kBlockTokens <= std::ssize(tokens_)) {
    const Digest before = keys_.empty() ? root_ : keys_.back();
    keys_.push_back(before.WithAll(tokens().subspan(keys_.size() * kBlockTokens, kBlockTokens)));
  }
}

void Sequence::Reuse() {
  if (services_.cache.capacity(model_.device()) == 0 || (counted_ && pending() == 1)) return;
  ExtendKeys();
  const int64_t before = member_.state.size();
  const int64_t usable = (std::ssize(tokens_) - 1) / kBlockTokens;
  member_.state.shape().recurrent ? ReuseSnapshot(usable) : ReuseBlocks(usable);
  const int64_t gained = member_.state.size() - before;
  if (!counted_ && before == 0) services_.cache.CountPrefix(gained > 0);
  counted_ = true;
  if (std::ssize(tokens_) == prompt_tokens_)
    cached_tokens_ = std::min(cached_tokens_ + gained, member_.state.size());
}

void Sequence::ReuseBlocks(int64_t usable) {
  SequenceState& state = member_.state;
  for (int64_t index = state.size() / kBlockTokens; index < usable; ++index) {
    BlockPtr block = services_.cache.FindBlock(keys_[index]);
    if (!block) break;
    state.Adopt(std::move(block), index);
    state.Slide();
  }
  services_.cache.Touch(std::span(keys_).first(state.size() / kBlockTokens));
}

void Sequence::ReuseSnapshot(int64_t usable) {
  for (int64_t blocks = usable; blocks * kBlockTokens > member_.state.size(); --blocks) {
    const BlockPtr snapshot = services_.cache.FindBlock(keys_[blocks - 1]);
    if (!snapshot) continue;
    services_.cache.Touch({&keys_[blocks - 1], 1});
    if (member_.Grow(1)) member_.state.CopyFrom(*snapshot, blocks * kBlockTokens);
    return;
  }
}

// A recurrent state cannot be cut back, so a later prompt goes on from the last snapshot before it parts from
// this one. The end serves a prompt that repeats or extends it. The first block and the powers of two leave
// any other prompt half of what it shares, and the rest halve the gaps.
void Sequence::ChooseSnapshots() {
  const int64_t last = (prompt_tokens_ - 1) / kBlockTokens;
  const int64_t bytes = member_.state.shape().block_charge();

  std::vector<int64_t> all(last);
  std::iota(all.begin(), all.end(), 1);
  snapshot_blocks_.resize(SnapshotCount(prompt_tokens_, bytes, services_.cache.capacity(model_.device())));
  const auto worth = [last](uint64_t blocks) {
    return std::tuple(std::cmp_equal(blocks, last), blocks == 1, std::has_single_bit(blocks),
                      std::countr_zero(blocks), blocks);
  };
  std::ranges::partial_sort_copy(all, snapshot_blocks_, std::greater(), worth, worth);
  std::ranges::sort(snapshot_blocks_);
}

void Sequence::PrepareSnapshots(int64_t first, int64_t count) {
  const StateShape& shape = member_.state.shape();
  snapshots_.clear();
  for (const int64_t blocks : snapshot_blocks_) {
    const int64_t after = blocks * kBlockTokens - first;
    if (after <= 0 || after > count || services_.cache.FindBlock(keys_[blocks - 1])) continue;
    std::optional<Reservation> charge =
        services_.memory.TryReserve(Purpose::kState, shape.block_charge(), false, shape.home());
    if (BlockPtr block = charge ? StateBlock::Make(shape, std::move(*charge)) : nullptr)
      snapshots_.push_back({after, std::move(block)});
  }
}

bool Sequence::Join(int64_t count, Batch& batch) {
  if (!member_.Grow(count)) return false;
  SequenceState& state = member_.state;
  step_start_ = state.size();
  ExtendKeys();
  PrepareSnapshots(step_start_, count);
  batch.segments.push_back(
      {.first_row = std::ssize(batch.ids), .count = count, .state = &state, .snapshots = snapshots_});
  for (int64_t at = step_start_; at < step_start_ + count; ++at) {
    batch.ids.push_back(tokens_[at]);
    batch.positions.push_back(static_cast<int32_t>(at));
  }
  state.Extend(count);
  member_.stepping = true;
  return true;
}

void Sequence::EndStep() {
  member_.stepping = false;
  if (member_.state.damaged()) {
    if (++damages_ > kMostDamages)
      FailFile("state that is spilled to the state folder keeps coming back damaged; check its disk");
    Log(LogLevel::kWarning, "spilled state of {} is damaged, and is being recomputed", Quoted(model_.name()));
    StartOver();
  } else {
    Publish();
  }
  snapshots_.clear();
}

int64_t Sequence::Rewind() {
  member_.stepping = false;
  snapshots_.clear();
  // The step has advanced some layers of a recurrent state, which cannot be undone.
  member_.state.shape().recurrent ? StartOver() : member_.state.Retract(step_start_);
  return step_start_;
}

void Sequence::StartOver() {
  member_.state.Clear();
  if (std::ssize(tokens_) == prompt_tokens_) cached_tokens_ = 0;
}

void Sequence::Publish() {
  using Entry = ActivationCache::Entry;
  ActivationCache& cache = services_.cache;
  for (Snapshot& snapshot : snapshots_) {
    cache.AddBlock(keys_[(step_start_ + snapshot.after) / kBlockTokens - 1], std::nullopt, model_.identity(),
                   std::move(snapshot.block), Entry::kMayEvict);
  }
  const SequenceState& state = member_.state;
  for (; !state.shape().recurrent && published_ < state.size() / kBlockTokens; ++published_) {
    // A prompt, or an answer, that the cache could not hold whole takes no other's place.
    const int64_t whole = (published_ + 1) * kBlockTokens <= prompt_tokens_ ? prompt_tokens_ : most_tokens_;
    const bool fits =
        whole / kBlockTokens * ActivationCache::BlockBytes(state.shape()) <= cache.capacity(model_.device());
    const BlockPtr& block = state.blocks()[published_];
    const std::optional<Digest> parent = published_ > 0 ? std::optional(keys_[published_ - 1]) : std::nullopt;
    if (!block || !cache.AddBlock(keys_[published_], parent, model_.identity(), block,
                                  fits ? Entry::kMayEvict : Entry::kOnlyIfRoom))
      return;
  }
}

}  // namespace ballast
