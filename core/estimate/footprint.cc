#include "core/estimate/footprint.h"

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/nn/step_size.h"

namespace ballast {

int64_t SequenceBytes(const StateLayout& layout, int64_t tokens, bool conversation) {
  // Each token is kept, has a share of a key, and is copied when a conversation is saved.
  return 4 * kKiB + tokens * (conversation ? 9 : 5) + layout.BookkeepingBytes(tokens, kStepTokens);
}

int64_t GrammarWritingBytes(int64_t input_bytes) { return 512 * kKiB + 64 * input_bytes; }

int64_t GrammarVocabularyBytes(int64_t vocabulary) { return 100 * vocabulary; }

int64_t GrammarWorkingBytes(int64_t vocabulary) { return 2 * kMiB + 48 * vocabulary; }

// The history's lists double, and each is there twice while it moves. Others list tokens, for one mask.
int64_t MaskRoom(int64_t vocabulary, int64_t history) {
  return 512 * kKiB + 16 * vocabulary + RoundUp(3 * history, 256 * kKiB);
}

}  // namespace ballast
