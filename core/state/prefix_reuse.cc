#include "core/state/prefix_reuse.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// How many times one prompt copies its recurrent state into a cache of that capacity.
int64_t SnapshotCount(const StateLayout& layout, int64_t prompt_tokens, int64_t capacity) {
  // Mamba-2's are tens of MiB each, and copying more of them would slow the prompt down.
  constexpr int64_t kSnapshotBytes = 128 * kMiB;
  int64_t bytes = 0;
  for (const StateGroup& group : layout.groups()) {
    if (group.recurrent()) bytes += group.shape.block_charge();
  }
  if (bytes == 0) return 0;
  return std::min({(prompt_tokens - 1) / kBlockTokens, capacity / 2 / bytes,
                   std::clamp<int64_t>(kSnapshotBytes / bytes, 4, 64)});
}

// A recurrent state cannot be cut back, so a later prompt goes on from the last snapshot before it parts from
// this one. The end serves a prompt that repeats or extends it. The first block and the powers of two leave
// any other prompt half of what it shares, and the rest halve the gaps.
std::vector<int64_t> ChooseSnapshotEnds(int64_t prompt_tokens, int64_t count) {
  if (count == 0) return {};
  const int64_t last = (prompt_tokens - 1) / kBlockTokens;
  const auto worth = [last](uint64_t blocks) {
    return std::tuple(std::cmp_equal(blocks, last), blocks == 1, std::has_single_bit(blocks),
                      std::countr_zero(blocks), blocks);
  };
  std::vector<int64_t> all(last);
  std::iota(all.begin(), all.end(), 1);
  std::vector<int64_t> chosen(count);
  std::ranges::partial_sort_copy(all, chosen, std::greater(), worth, worth);
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace

PrefixReuse::PrefixReuse(ActivationCache& cache, StatePool::Member& member, const CacheOwner& owner,
                         const Digest& root, int64_t prompt_tokens)
    : cache_(cache),
      member_(member),
      owner_(owner),
      root_(root),
      prompt_tokens_(prompt_tokens),
      snapshot_ends_(ChooseSnapshotEnds(prompt_tokens,
                                        SnapshotCount(member.state.layout(), prompt_tokens, capacity()))) {}

PrefixReuse::~PrefixReuse() { Touch(std::ssize(keys_)); }

void PrefixReuse::ExtendKeys(std::span<const int32_t> tokens) {
  while ((std::ssize(keys_) + 1) * kBlockTokens <= std::ssize(tokens)) {
    const Digest before = keys_.empty() ? root_ : keys_.back();
    keys_.push_back(before.WithAll(tokens.subspan(keys_.size() * kBlockTokens, kBlockTokens)));
  }
}

void PrefixReuse::Touch(int64_t blocks) {
  for (int64_t index = blocks - 1; index >= 0; --index) {
    for (size_t group = groups().size(); group-- > 0;) {
      if (!groups()[group].recurrent()) cache_.Touch(KeyOf(group, index));
    }
  }
}

int64_t PrefixReuse::LongestHit(int64_t most) const {
  // For each KV cache, the block after the last that is missing. The sequence has those before its own end.
  std::vector<int64_t> unbroken_from(groups().size());
  int64_t longest = 0;
  for (int64_t index = member_.state.size() / kBlockTokens; index < most; ++index) {
    bool served = true;
    for (size_t group = 0; group < groups().size(); ++group) {
      const StateGroup& kind = groups()[group];
      const bool cached = cache_.FindBlock(KeyOf(group, index)) != nullptr;
      if (kind.recurrent()) {
        served = served && cached;
        continue;
      }
      if (!cached) unbroken_from[group] = index + 1;
      if (unbroken_from[group] > kind.FirstBlock(most * kBlockTokens))
        return longest;  // No window gets past it.
      served = served && unbroken_from[group] <= kind.FirstBlock((index + 1) * kBlockTokens);
    }
    if (served) longest = index + 1;
  }
  return longest;
}

void PrefixReuse::SkipTo(int64_t blocks) {
  SequenceState& state = member_.state;
  // Getting a recurrent state its block may evict these from the cache, so they are all held first.
  std::vector<std::tuple<size_t, int64_t, BlockPtr>> found;
  for (size_t group = 0; group < groups().size(); ++group) {
    const StateGroup& kind = groups()[group];
    const int64_t first = kind.recurrent()
                              ? blocks - 1
                              : std::max(kind.FirstBlock(blocks * kBlockTokens), state.size() / kBlockTokens);
    for (int64_t index = first; index < blocks; ++index)
      found.emplace_back(group, index, cache_.FindBlock(KeyOf(group, index)));
    if (kind.recurrent()) cache_.Touch(KeyOf(group, first));
  }
  if (state.GroupLackingBlock(0) && !member_.Grow(0)) return;

  for (auto& [group, index, block] : found) {
    if (groups()[group].recurrent()) {
      state.Restore(group, *block);
    } else {
      state.SetBlock(group, index, std::move(block));
    }
  }
  state.SkipTo(blocks * kBlockTokens);
}

void PrefixReuse::Skip(std::span<const int32_t> tokens) {
  ExtendKeys(tokens);
  if (const int64_t blocks = LongestHit((std::ssize(tokens) - 1) / kBlockTokens); blocks > 0) SkipTo(blocks);
  Touch(member_.state.size() / kBlockTokens);
}

std::span<const Snapshot> PrefixReuse::PrepareSnapshots(std::span<const int32_t> tokens, int64_t count,
                                                        MemoryManager& memory) {
  ExtendKeys(tokens);
  step_start_ = member_.state.size();
  snapshots_.clear();
  for (const int64_t end : snapshot_ends_) {
    const int64_t after = end * kBlockTokens - step_start_;
    if (after <= 0 || after > count) continue;
    for (size_t group = 0; group < groups().size(); ++group) {
      if (!groups()[group].recurrent() || cache_.FindBlock(KeyOf(group, end - 1))) continue;
      const BlockShape& shape = groups()[group].shape;
      std::optional<Reservation> charge =
          memory.TryReserve(Purpose::kState, shape.block_charge(), /*displace=*/false, shape.home());
      BlockPtr block = charge ? StateBlock::Make(shape, std::move(*charge)) : nullptr;
      if (block) snapshots_.push_back({after, group, std::move(block)});
    }
  }
  return snapshots_;
}

bool PrefixReuse::PublishBlocks(int64_t index, ActivationCache::Entry entry) {
  std::optional<Digest> parent = last_published_;
  for (size_t group = 0; group < groups().size(); ++group) {
    if (groups()[group].recurrent()) continue;
    const Digest key = KeyOf(group, index);
    const BlockPtr& block = member_.state.table(group)[index];
    // One that left its window before it could be kept spoils only the prefixes that end near it.
    if (!block && !cache_.FindBlock(key)) continue;
    if (block && !cache_.AddBlock(key, parent, owner_, block, entry)) return false;
    parent = key;
  }
  last_published_ = parent;
  return true;
}

void PrefixReuse::Publish(std::span<const int32_t> tokens, int64_t most_tokens) {
  using Entry = ActivationCache::Entry;
  ExtendKeys(tokens);
  for (Snapshot& snapshot : snapshots_) {
    cache_.AddBlock(KeyOf(snapshot.group, (step_start_ + snapshot.after) / kBlockTokens - 1), std::nullopt,
                    owner_, std::move(snapshot.block), Entry::kMayEvict);
  }
  snapshots_.clear();

  int64_t bytes_per_index = 0;
  for (const StateGroup& group : groups()) {
    if (!group.recurrent()) bytes_per_index += ActivationCache::BlockBytes(group.shape);
  }
  for (; published_ < member_.state.size() / kBlockTokens; ++published_) {
    // A prompt, or an answer, that the cache could not hold whole takes no other's place.
    const int64_t whole = (published_ + 1) * kBlockTokens <= prompt_tokens_ ? prompt_tokens_ : most_tokens;
    const bool fits = whole / kBlockTokens * bytes_per_index <= capacity();
    if (!PublishBlocks(published_, fits ? Entry::kMayEvict : Entry::kOnlyIfRoom)) return;
  }
}

int64_t PrefixReuse::BytesOnlyCached(const StateLayout& layout, int64_t sequences, int64_t tokens,
                                     int64_t step_tokens, int64_t capacity) {
  int64_t bytes = 0;
  for (const StateGroup& group : layout.groups()) {
    // A running sequence shares its blocks with the cache, until its window has passed them.
    const int64_t blocks =
        group.recurrent()
            ? SnapshotCount(layout, tokens, capacity)
            : std::max<int64_t>(tokens / kBlockTokens - group.PeakBlocks(tokens, step_tokens), 0);
    bytes = std::min(bytes + SaturatingMul(sequences * blocks, group.shape.block_charge()), capacity);
  }
  return bytes;
}

}  // namespace ballast
