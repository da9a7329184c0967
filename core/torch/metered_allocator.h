#pragma once

#include <cstdint>
#include <memory>

#include "core/memory/arena.h"
#include "core/memory/reservation.h"

namespace ballast {

// Routes LibTorch's host memory through the meter. Call it before any tensor exists.
void InstallMeteredAllocator();

struct Meter;

// While it lives, host tensors made on this thread's team draw on `reservation`. When that runs out it is
// extended, and if it cannot be, the allocation throws kNoRoom. Tensors that outlive the scope stay charged.
// Only one thread opens scopes, and the latest counts. What libraries allocate within WatchHeap() draws on it
// too, once `prepaid_heap` is used up.
//
// Freed memory is kept within the reservation, since faulting it in again would take a third of a
// convolutional network's time.
class MeteredScope final : public Arena {
 public:
  explicit MeteredScope(Reservation reservation, int64_t prepaid_heap = 0);
  ~MeteredScope() override;

  int64_t extended_bytes() const override;
  void RethrowRefusal() const override;

 private:
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override;

  std::shared_ptr<Meter> meter_;
};

}  // namespace ballast
