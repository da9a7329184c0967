#pragma once

#include <cstdint>

#include "core/state/state_layout.h"

namespace ballast {

// What a generation takes beside its steps and its state. The scheduler reserves by these, and the estimator
// adds them up.

// A reply exists as the engine's result, as a message, and as that message's bytes.
inline constexpr int64_t kReplyCopies = 3;
// Longer text extends a reply's reservation.
inline constexpr int64_t kTextBytesPerToken = 16;

// A sequence's tokens, with the keys and tables of its blocks.
int64_t SequenceBytes(const StateLayout& layout, int64_t tokens, bool conversation);

}  // namespace ballast
