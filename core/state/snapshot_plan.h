#pragma once

#include <cstdint>
#include <vector>

#include "core/state/snapshot_use.h"
#include "core/state/state_layout.h"

namespace ballast {

// A recurrent state cannot be cut back, so a later prompt goes on from the last snapshot before it parts from
// an earlier one. A snapshot may take tens of MiB, so a prompt leaves a few, where others are likeliest to
// part.

// Where a prompt's messages end, in tokens. Each is 0 if there is no such message.
struct MessageEnds {
  int64_t first = 0;        // The system prompt, which other chats share.
  int64_t last_user = 0;    // Templates drop the reasoning that follows it, once the user writes again.
  int64_t before_last = 0;  // A prompt with another last message parts here.
  int64_t last = 0;         // The next turn parts soon after it.
};

struct PlannedSnapshot {
  int64_t blocks = 0;  // It is taken after this many.
  SnapshotUse use = SnapshotUse::kGuess;
};

// What a cache of some capacity can keep of one prompt. A snapshot is of no use without the KV caches' blocks
// before it, so it must fit beside them.
struct SnapshotRoom {
  SnapshotRoom(const StateLayout& layout, int64_t prompt_tokens, int64_t capacity);

  // For each block of tokens, what the cache counts for the KV caches; and for a snapshot of every group.
  int64_t kv_bytes = 0;
  int64_t snapshot_bytes = 0;

  int64_t reach = 0;       // The most blocks that a snapshot may follow.
  int64_t count = 0;       // How many snapshots the prompt may plan.
  bool has_spare = false;  // One more would fit, to mark the sequence's progress.
};

// Returns them in order. `shared` is how many blocks the prompt is known to share with an earlier one, or 0.
std::vector<PlannedSnapshot> PlanSnapshots(const SnapshotRoom& room, int64_t prompt_tokens,
                                           const MessageEnds& messages, int64_t shared);

}  // namespace ballast
