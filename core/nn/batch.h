#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/nn/adapted_rows.h"
#include "core/nn/step_size.h"
#include "core/state/prefix_reuse.h"
#include "core/state/sequence_state.h"

namespace ballast {

// Consecutive tokens of one sequence within a batch.
struct Segment {
  int64_t first_drafted_row() const { return first_row + count - drafted; }
  // Calls advance(row, count) on its rows in order, up to the drafted ones. Whenever a snapshot of the
  // layer's recurrent state falls due, it calls save(block, slab) with the place for it.
  void Traverse(int64_t layer, const std::function<void(int64_t, int64_t)>& advance,
                const std::function<void(const StateBlock&, int64_t)>& save) const;

  int64_t first_row = 0;
  int64_t count = 0;
  // A generator's, already extended by these tokens. Null for an encoder, which sees the segment whole.
  SequenceState* state = nullptr;
  std::span<const Snapshot> snapshots;  // In order.
  // An encoder's: for each token, whether others attend to it.
  std::span<const uint8_t> attended;
  // A generator's: all that its sequence has so far, those of later steps included.
  int64_t known_tokens = 0;
  // On the CPU, all its tokens but the first may be guesses. Each row then has logits, with the bits that a
  // step of its own would give. KV caches take the guesses in; recurrent states wait for StepResult::accept.
  int64_t drafted = 0;
};

// The only logits of one row that a pick can depend on. A GPU may keep the rest, and give -infinity for them.
struct Shortlist {
  static constexpr int64_t kMostHighest = 256;
  // Past one in so many of the vocabulary, naming tokens saves too little.
  static constexpr int64_t kVocabularyPerNamed = 16;

  int64_t row = 0;             // Among the batch's logit_rows.
  std::vector<int32_t> named;  // These tokens', which may repeat,
  int64_t highest = 1;         // and so many of the highest of the others.
};

// The tokens of one step, sequence after sequence, with no padding.
struct Batch {
  // The buffer that spilled state passes through; 0 if none is spilled.
  int64_t staging_bytes() const;
  StepShape shape() const;

  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> types;
  std::vector<Segment> segments;
  std::vector<AdaptedRows> adapted;
  std::vector<int32_t> logit_rows;    // The tokens whose logits a generator wants.
  std::vector<Shortlist> shortlists;  // For some of those, in order.
  bool spilled = false;               // Some of the segments' state is not where the model runs.
  bool more_to_come = false;          // Another step on this model will follow.
  // Asked between slices of weights. Once it is true, the step throws kCancelled.
  std::function<bool()> abandoned = [] { return false; };
};

}  // namespace ballast
