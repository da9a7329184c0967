#pragma once

#include <cstdint>
#include <memory>

#include "core/memory/reservation.h"

namespace ballast {

// Routes LibTorch's host memory through the meter, and bounds the caches that its libraries keep outside it.
// Call it before any thread starts and any tensor exists.
void InstallMeteredAllocator();

struct Meter;

// While it lives, host tensors made on any thread draw on `reservation`. When that runs out it is extended,
// and if it cannot be, the allocation throws kNoRoom. Tensors that outlive the scope stay charged. One scope
// exists at a time. What libraries allocate within WatchHeap() draws on it too, once `prepaid_heap` is used
// up.
//
// Freed memory is kept within the reservation, since faulting it in again would take a third of a
// convolutional network's time.
class MeteredScope {
 public:
  explicit MeteredScope(Reservation reservation, int64_t prepaid_heap = 0);
  MeteredScope(const MeteredScope&) = delete;
  MeteredScope& operator=(const MeteredScope&) = delete;
  ~MeteredScope();

  // What has been added to the reservation.
  int64_t extended_bytes() const;
  // If an allocation has been refused, throws that again: TorchScript and oneDNN pass on only its words, or
  // less.
  void RethrowRefusal() const;

 private:
  std::shared_ptr<Meter> meter_;
};

}  // namespace ballast
