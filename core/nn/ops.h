#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/nn/activation.h"
#include "core/nn/adapted_rows.h"
#include "core/nn/network.h"
#include "core/state/sequence_state.h"

namespace ballast {

// A copy to make of a recurrent state, into a resident block.
struct Snapshot {
  int64_t after = 0;  // Tokens of its segment.
  BlockPtr block;
};

// Consecutive tokens of one sequence within a batch.
struct Segment {
  int64_t first_row = 0;
  int64_t count = 0;

  // A generator's, already extended by these tokens. Null for an encoder, which sees the segment whole.
  SequenceState* state = nullptr;
  std::span<const Snapshot> snapshots;  // In order.

  // An encoder's: for each token, whether others attend to it.
  std::span<const uint8_t> attended;

  // Calls advance(row, count) on its rows in order, and save(block) as each snapshot falls due.
  template <typename Advance, typename Save>
  void Traverse(const Advance& advance, const Save& save) const {
    int64_t done = 0;
    for (const Snapshot& snapshot : snapshots) {
      advance(first_row + done, snapshot.after - done);
      save(*snapshot.block);
      done = snapshot.after;
    }
    if (done < count) advance(first_row + done, count - done);
  }
};

// The tokens of one step, sequence after sequence, with no padding.
struct Batch {
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> types;
  std::vector<Segment> segments;
  std::vector<AdaptedRows> adapted;
  std::vector<int32_t> logit_rows;  // The tokens whose logits a generator wants.
  bool spilled = false;             // Some of the segments' state is on disk.
  bool more_to_come = false;        // Another step on this model will follow.
  // Asked between slices of weights. Once it is true, the step throws kCancelled.
  std::function<bool()> abandoned = [] { return false; };
};

// All that a stage can do, for one step. It sees weights only through here, so paging, the kernels and the
// device are handled once, for every architecture.
class Ops {
 public:
  virtual ~Ops() = default;

  virtual const Network& network() const = 0;
  virtual const Batch& batch() const = 0;

  virtual Activation Gather(WeightId table, std::span<const int32_t> rows) = 0;
  virtual Activation Select(const Activation& x, std::span<const int32_t> rows) = 0;

  // For each segment, the mean of its tokens that are attended to.
  virtual Activation Average(const Activation& x) = 0;
  virtual Activation Linear(const Activation& x, const LinearSpec& linear) = 0;
  virtual Activation Normalize(const Activation& x, const NormSpec& norm) = 0;

  // Stores the keys and values in the layer's state, and attends over it.
  virtual Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                            int64_t layer) = 0;

  // Advances the layer's recurrent state by the selective scan, and returns what is read from it.
  virtual Activation Scan(const Activation& x, const Activation& step, const Activation& write,
                          const Activation& read, int64_t layer) = 0;

  // These change their first argument.
  virtual void Convolve(const Activation& x, int64_t layer) = 0;
  virtual void Add(const Activation& sum, const Activation& x) = 0;
  virtual void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) = 0;
  virtual void NormalizeInPlace(const Activation& x, const NormSpec& norm) = 0;
  virtual void Rotate(const Activation& x, size_t rotary) = 0;
  virtual void Activate(const Activation& x, ActivationFunction function, const Activation* factor) = 0;
};

}  // namespace ballast
