#pragma once

#include <array>
#include <condition_variable>
#include <optional>
#include <thread>

#include "core/base/error.h"
#include "core/memory/memory_manager.h"
#include "core/weights/chunk.h"

namespace ballast {

// Brings a pass's absent chunks to a GPU in order, ahead of their use: into their own buffers if they are
// kept, and else into a window of a few slots. Its invariants:
//
//   - compute waits for the event that ends a chunk's copy;
//   - a copy into a slot waits for the event that ends the compute on the chunk before it there;
//   - a page-locked buffer is written or freed only after the event that ends the last copy out of it;
//   - outside a pass both streams are idle, so any buffer may be freed.
//
// One thread drives it. Its own threads read the files.
class Uploader {
 public:
  static constexpr size_t kSlots = 4;

  // Takes the window and the page-locked ring, for good.
  Uploader(Accelerator& device, MemoryManager& memory, int threads, PageCache page_cache);

  // `chunks` are in the order of use, and no larger than the device's slice.
  void Begin(std::span<Chunk* const> chunks);
  // The buffer of chunks[index], for what is queued on the compute stream until the next call. Indexes do not
  // go back.
  const Buffer& Use(size_t index);
  // Whether this pass has nothing to bring, so that each buffer lasts until it ends.
  bool idle() const { return transfers_.empty(); }
  // Drops the transfers that have not begun, and waits for both streams. Returns the chunks that arrived.
  std::vector<Chunk*> End();

 private:
  struct Transfer {
    Chunk* chunk = nullptr;
    size_t index = 0;
    const Buffer* target = nullptr;
    std::optional<size_t> follows;  // The transfer that has its slot before it.
    EventPtr arrived;
    EventPtr consumed;
    std::optional<Error> error;
  };
  // A reader fills one half of its part of the ring while the other is copied.
  struct RingBuffer {
    BufferPtr buffer;
    EventPtr copied;
  };
  using RingPart = std::array<RingBuffer, 2>;

  bool CanStart() const;
  void RunReader(const std::stop_token& stop, RingPart& ring);
  // Null if the chunk has no host copy.
  EventPtr SendHostCopy(Chunk& chunk, const Buffer& target);
  EventPtr SendThroughRing(const Chunk& chunk, const Buffer& target, RingPart& ring);

  Accelerator& device_;
  const PageCache page_cache_;
  Reservation window_charge_;
  std::array<BufferPtr, kSlots> window_;
  Reservation ring_charge_;
  std::vector<RingPart> ring_;
  std::span<Chunk* const> chunks_;
  size_t index_ = 0;  // Of the chunk in use.

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable_any changed_;
  std::vector<Transfer> transfers_;
  size_t started_ = 0;
  size_t finished_ = 0;  // How many, in any order.
  size_t reached_ = 0;   // Compute has been told to wait for those before this,
  size_t consumed_ = 0;  // and is done with those before this.

  std::vector<std::jthread> readers_;
};

}  // namespace ballast
