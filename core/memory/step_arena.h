#pragma once

#include <cstdint>
#include <memory>

#include "core/memory/arena.h"
#include "core/memory/reservation.h"
#include "core/os/page_ranges.h"

namespace ballast {

// The memory of one step of a network on the CPU.
//
// A step needs exactly its peak of live bytes, with each allocation counted as Footprint(). The order of
// allocations and frees does not matter: when the free pages are too scattered for a request, they go back to
// the kernel in exchange for as many in one piece. So a smaller step never needs more than a larger one.
//
// The reservation starts as one mapping, which can have large pages, and a step that needs more extends it.
// What it hands out must be freed before it ends. Not thread-safe.
class StepArena final : public Arena {
 public:
  // What an allocation of `bytes` counts for: whole pages, and at least one.
  static int64_t Footprint(int64_t bytes);

  explicit StepArena(Reservation reservation);

  int64_t extended_bytes() const override { return extended_; }

 private:
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override;
  std::byte* TakeNewPages(int64_t bytes);

  Reservation reservation_;  // Covers the live pages and the free ones.
  PageRanges free_;
  int64_t live_ = 0;
  int64_t extended_ = 0;
};

}  // namespace ballast
