#include "core/estimate/footprint.h"

#include "core/base/units.h"
#include "core/nn/step_size.h"

namespace ballast {

int64_t SequenceBytes(const StateLayout& layout, int64_t tokens, bool conversation) {
  // Each token is kept, has a share of a key, and is copied when a conversation is saved.
  return 4 * kKiB + tokens * (conversation ? 9 : 5) + layout.BookkeepingBytes(tokens, kStepTokens);
}

}  // namespace ballast
