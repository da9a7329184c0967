#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/device/accelerator.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// Page-locked memory that a step's small transfers pass through: its inputs, its tables, its results and
// spilled state. They are queued on the compute stream, so the host need not wait for each. One half is
// filled while the device works through the other. Only the thread that drives the device uses it.
class HostRing {
 public:
  // Gets the bytes from `offset` in what was fetched. It may not use the ring.
  using Receiver = std::function<void(int64_t offset, std::span<const std::byte> bytes)>;

  // Takes its memory for good.
  HostRing(Accelerator& device, MemoryManager& memory);

  // A transfer of up to this much is not cut into pieces.
  int64_t piece_bytes() const { return piece_bytes_; }

  // `from` may change as soon as it returns.
  void Send(std::span<const std::byte> from, std::byte* to);
  // The pieces are received in order, by Await() at the latest.
  void Fetch(const std::byte* from, int64_t bytes, const Receiver& receive);
  // Returns once the device has done all that is queued, and all has been received.
  void Await();
  // Drops what a failed step has left. The compute stream is idle.
  void Reset();

 private:
  struct Half {
    BufferPtr buffer;
    int64_t used = 0;
    EventPtr passed;  // It follows the last transfer through it.
    std::vector<std::function<void()>> deliveries;
  };

  // Room in the first half, which may have to be waited for.
  std::span<std::byte> Take(int64_t bytes);
  static void Deliver(Half& half);

  Accelerator& device_;
  const int64_t piece_bytes_;
  const Reservation charge_;
  std::array<Half, 2> halves_;  // The first is being filled.
};

}  // namespace ballast
