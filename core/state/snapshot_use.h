#pragma once

#include <cstdint>

namespace ballast {

// Why a snapshot of a recurrent state is in the prefix cache, from the weakest reason to the strongest.
enum class SnapshotUse : uint8_t {
  kGuess,     // A prompt might part near it. It takes no other entry's place, and leaves before them.
  kProgress,  // A running sequence has got this far. Its next snapshot replaces it.
  kExpected,  // A prompt is likely to part near it. It becomes a guess once a later turn has no use for it.
  kShared,    // Two prompts have parted there.
};

}  // namespace ballast
