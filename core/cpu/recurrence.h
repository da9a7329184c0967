#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/kernels/rows.h"

namespace ballast {

// One operation of a recurrent layer, on some tokens.
struct Recurrence {
  // Of all its operands, side by side.
  int64_t width() const;
  // Advances `state`, which has its `floats`, by `count` tokens from `row`.
  void Run(int64_t row, int64_t count, float* state) const;
  // The same operation on a copy of some tokens' operands, which is made in `storage` and starts at `row`.
  Recurrence CopyInto(const Rows& storage, int64_t row) const;

  int64_t layer = 0;
  int64_t offset = 0;  // In that layer's state.
  int64_t floats = 0;
  std::vector<Rows> operands;  // What it reads and what it writes, with a row for each token.
  // It may be called after its layer has returned, so it refers only to the model.
  std::function<void(std::span<const Rows> operands, float* state)> kernel;
};

}  // namespace ballast
