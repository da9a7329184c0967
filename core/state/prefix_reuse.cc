#include "core/state/prefix_reuse.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// Recomputing this many blocks is cheap beside keeping a snapshot to spare them.
constexpr int64_t kCheapBlocks = 4;

}  // namespace

PrefixReuse::PrefixReuse(ActivationCache& cache, StatePool::Member& member, const CacheOwner& owner,
                         const Digest& root, int64_t prompt_tokens, const MessageEnds& messages)
    : cache_(cache),
      member_(member),
      owner_(owner),
      root_(root),
      prompt_tokens_(prompt_tokens),
      messages_(messages),
      room_(member.state.layout(), prompt_tokens, capacity()) {}

PrefixReuse::~PrefixReuse() {
  // The next turn may leave this answer out, or leave out its reasoning.
  ForEachSnapshot(progress_, [&](const Digest& key) { cache_.DemoteSnapshot(key); });
  Touch(std::ssize(keys_));
}

void PrefixReuse::ForEachSnapshot(int64_t blocks, const std::function<void(const Digest&)>& visit) const {
  if (blocks == 0) return;
  for (size_t group = 0; group < groups().size(); ++group) {
    if (groups()[group].recurrent()) visit(KeyOf(group, blocks - 1));
  }
}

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
    // One that goes on from another's progress leaves it for that one to replace.
    if (kind.recurrent())
      cache_.KeepSnapshot(KeyOf(group, first), plan_ ? SnapshotUse::kProgress : SnapshotUse::kExpected);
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

int64_t PrefixReuse::SharedBlocks(int64_t most) const {
  for (size_t group = 0; group < groups().size(); ++group) {
    const auto* kv = std::get_if<KvSpec>(&groups()[group].spec);
    if (kv == nullptr || kv->window > 0) continue;
    int64_t blocks = 0;
    while (blocks < most && cache_.FindBlock(KeyOf(group, blocks))) ++blocks;
    return blocks;
  }
  return 0;
}

void PrefixReuse::Plan() {
  plan_.emplace();
  if (room_.count == 0) return;
  const int64_t skipped = member_.state.size() / kBlockTokens;
  const int64_t shared = SharedBlocks(room_.reach);
  plan_ = PlanSnapshots(room_, prompt_tokens_, messages_, shared - skipped > kCheapBlocks ? shared : 0);

  // Without this, each turn of a long chat would push one more snapshot's worth of others' entries out.
  for (int64_t blocks = 1; blocks < skipped; ++blocks) {
    const auto planned = std::ranges::find(*plan_, blocks, &PlannedSnapshot::blocks);
    ForEachSnapshot(blocks, [&](const Digest& key) {
      if (planned == plan_->end() || planned->use == SnapshotUse::kGuess) {
        cache_.DemoteSnapshot(key);
      } else {
        cache_.KeepSnapshot(key, planned->use);
      }
    });
  }
}

void PrefixReuse::Skip(std::span<const int32_t> tokens) {
  ExtendKeys(tokens);
  if (const int64_t blocks = LongestHit((std::ssize(tokens) - 1) / kBlockTokens); blocks > 0) SkipTo(blocks);
  if (!plan_) Plan();
  Touch(member_.state.size() / kBlockTokens);
}

int64_t PrefixReuse::ProgressDue(int64_t count) const {
  const int64_t start = member_.state.size();
  const int64_t blocks = (start + count) / kBlockTokens / kCheapBlocks * kCheapBlocks;
  const int64_t tokens = blocks * kBlockTokens;
  const bool overtaken = !snapshots_.empty() && snapshots_.back().planned.blocks >= blocks;
  if (!room_.has_spare || tokens <= start || overtaken) return 0;
  // Within a prompt, it lets sequences that run the same one share the work.
  if (start + count < prompt_tokens_) return member_.alone() ? 0 : blocks;
  // Within an answer, it serves the next turn.
  return tokens > prompt_tokens_ + kBlockTokens ? blocks : 0;
}

int64_t PrefixReuse::TokensBeforeSnapshot() const {
  if (std::ranges::none_of(groups(), &StateGroup::recurrent)) return kSaturated;
  const int64_t next = member_.state.size() + 1;
  return RoundUp(next, kCheapBlocks * kBlockTokens) - next;
}

void PrefixReuse::Prepare(const PlannedSnapshot& planned, MemoryManager& memory) {
  const bool guess = planned.use == SnapshotUse::kGuess;
  for (size_t group = 0; group < groups().size(); ++group) {
    if (!groups()[group].recurrent()) continue;
    const Digest key = KeyOf(group, planned.blocks - 1);
    const BlockShape& shape = groups()[group].shape;
    if (!guess) cache_.KeepSnapshot(key, planned.use);
    if (cache_.FindBlock(key) || (guess && !cache_.HasRoomForGuess(shape))) continue;
    BlockPtr block = SpareBlock(memory, shape);
    if (!block) continue;
    snapshots_.push_back(
        {planned.blocks * kBlockTokens - member_.state.size(), group, std::move(block), planned});
  }
}

std::span<const Snapshot> PrefixReuse::PrepareSnapshots(std::span<const int32_t> tokens, int64_t count,
                                                        MemoryManager& memory) {
  ExtendKeys(tokens);
  snapshots_.clear();
  if (!plan_) return {};

  std::vector<PlannedSnapshot> due;
  for (const PlannedSnapshot& planned : *plan_) {
    const int64_t after = planned.blocks * kBlockTokens - member_.state.size();
    if (after > 0 && after <= count) due.push_back(planned);
  }
  // If memory is short, it goes to those with the strongest use.
  std::ranges::stable_sort(due, std::greater(), &PlannedSnapshot::use);
  for (const PlannedSnapshot& planned : due) Prepare(planned, memory);
  std::ranges::stable_sort(snapshots_, {}, &Snapshot::after);
  if (const int64_t blocks = ProgressDue(count); blocks > 0)
    Prepare({blocks, SnapshotUse::kProgress}, memory);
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

// A prompt, or an answer, that the cache could not hold whole takes no other's place.
ActivationCache::Entry PrefixReuse::EntryOf(int64_t index, int64_t most_tokens) const {
  const int64_t whole = (index + 1) * kBlockTokens <= prompt_tokens_ ? prompt_tokens_ : most_tokens;
  const bool fits = whole / kBlockTokens * room_.kv_bytes + room_.snapshot_bytes <= capacity();
  return fits ? ActivationCache::Entry::kMayEvict : ActivationCache::Entry::kOnlyIfRoom;
}

bool PrefixReuse::PublishUpTo(int64_t blocks, int64_t most_tokens) {
  for (; published_ < blocks; ++published_) {
    if (!PublishBlocks(published_, EntryOf(published_, most_tokens))) return false;
  }
  return true;
}

void PrefixReuse::Publish(int64_t most_tokens) {
  for (Snapshot& snapshot : snapshots_) {
    const auto [blocks, use] = snapshot.planned;
    if (!PublishUpTo(blocks, most_tokens)) break;
    if (blocks > progress_ && use != SnapshotUse::kGuess) {
      ForEachSnapshot(progress_, [&](const Digest& key) { cache_.DropProgress(key); });
      progress_ = use == SnapshotUse::kProgress ? blocks : 0;
    }
    cache_.AddSnapshot(KeyOf(snapshot.group, blocks - 1), owner_, std::move(snapshot.block), use,
                       EntryOf(blocks - 1, most_tokens));
  }
  snapshots_.clear();
  PublishUpTo(member_.state.size() / kBlockTokens, most_tokens);
}

int64_t PrefixReuse::BytesOnlyCached(const StateLayout& layout, int64_t sequences, int64_t tokens,
                                     int64_t step_tokens, int64_t capacity) {
  int64_t bytes = 0;
  for (const StateGroup& group : layout.groups()) {
    // A running sequence shares its blocks with the cache, until its window has passed them.
    const int64_t blocks =
        group.recurrent()
            ? SnapshotRoom(layout, tokens, capacity).count
            : std::max<int64_t>(tokens / kBlockTokens - group.PeakBlocks(tokens, step_tokens), 0);
    bytes = std::min(bytes + SaturatingMul(sequences * blocks, group.shape.block_charge()), capacity);
  }
  return bytes;
}

}  // namespace ballast
