#include "core/state/snapshot_plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <tuple>

#include "core/base/units.h"
#include "core/kernels/kv_layout.h"
#include "core/state/activation_cache.h"

namespace ballast {
namespace {

// Copying more than this would slow a prompt down, but each may have the least count.
constexpr int64_t kPlannedBytes = 128 * kMiB;
constexpr int64_t kLeastCount = 4;
constexpr int64_t kMostCount = 64;

// A prompt's last tokens open the reply, and the next turn may write those in another way.
constexpr int64_t kReplyOpening = 8;
// The usual length of a question that follows a shared text.
constexpr int64_t kQuestionBlocks = 8;

// The powers of two leave any other prompt half of what it shares, and the rest halve the gaps.
std::vector<int64_t> EvenlySpread(int64_t reach, int64_t count) {
  const auto worth = [](uint64_t blocks) {
    return std::tuple(std::has_single_bit(blocks), std::countr_zero(blocks), blocks);
  };
  std::vector<int64_t> all(reach);
  std::iota(all.begin(), all.end(), 1);
  std::vector<int64_t> chosen(count);
  std::ranges::partial_sort_copy(all, chosen, std::greater(), worth, worth);
  return chosen;
}

}  // namespace

SnapshotRoom::SnapshotRoom(const StateLayout& layout, int64_t prompt_tokens, int64_t capacity) {
  for (const StateGroup& group : layout.groups())
    (group.recurrent() ? snapshot_bytes : kv_bytes) += ActivationCache::BlockBytes(group.shape);
  if (snapshot_bytes == 0 || snapshot_bytes > capacity) return;

  reach = (prompt_tokens - 1) / kBlockTokens;
  if (kv_bytes > 0) reach = std::min(reach, (capacity - snapshot_bytes) / kv_bytes);
  const int64_t fitting = (capacity - reach * kv_bytes) / snapshot_bytes;
  const int64_t half_of_cache = std::max<int64_t>(capacity / 2 / snapshot_bytes, 1);
  count = std::min(
      {reach, fitting, half_of_cache, std::clamp(kPlannedBytes / snapshot_bytes, kLeastCount, kMostCount)});
  has_spare = fitting > count;
}

std::vector<PlannedSnapshot> PlanSnapshots(const SnapshotRoom& room, int64_t prompt_tokens,
                                           const MessageEnds& messages, int64_t shared) {
  using enum SnapshotUse;
  std::vector<PlannedSnapshot> plan;
  const auto want = [&](int64_t blocks, SnapshotUse use) {
    blocks = std::min(blocks, room.reach);
    const bool is_new = blocks > 0 && std::ranges::count(plan, blocks, &PlannedSnapshot::blocks) == 0;
    if (is_new && std::ssize(plan) < room.count) plan.push_back({blocks, use});
  };

  want(shared, kShared);
  const bool ends_with_message = prompt_tokens - messages.last <= kBlockTokens;
  want((ends_with_message ? messages.last : prompt_tokens - kReplyOpening) / kBlockTokens, kExpected);
  want(messages.first / kBlockTokens, kExpected);
  want(messages.last_user / kBlockTokens, kExpected);

  // A KV cache shows where prompts have really parted. A model that has none must rely on its guesses.
  const SnapshotUse guess = room.kv_bytes > 0 ? kGuess : kExpected;
  if (room.kv_bytes == 0) want(1, guess);
  want(messages.before_last / kBlockTokens, guess);
  want(room.reach, guess);
  want(room.reach - kQuestionBlocks, guess);
  for (const int64_t blocks : EvenlySpread(room.reach, room.count)) want(blocks, guess);

  std::ranges::sort(plan, {}, &PlannedSnapshot::blocks);
  return plan;
}

}  // namespace ballast
