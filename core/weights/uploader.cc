#include "core/weights/uploader.h"

#include <algorithm>

#include "core/base/step_clock.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {

Uploader::Uploader(Accelerator& device, MemoryManager& memory, int threads, PageCache page_cache)
    : device_(device), page_cache_(page_cache), ring_(std::clamp<size_t>(threads, 2, kSlots)) {
  const int64_t slot_bytes = device.traits().slice_bytes;
  window_charge_ = memory.Reserve(Purpose::kStaging, Lifetime::kStanding,
                                  std::ssize(window_) * device.Footprint(slot_bytes), device.id());
  for (BufferPtr& slot : window_) slot = device.Allocate(slot_bytes, BufferUse::kWeights);

  const int64_t piece = slot_bytes / 8;
  ring_charge_ = memory.Reserve(Purpose::kStaging, Lifetime::kStanding,
                                2 * std::ssize(ring_) * AnonymousBuffer::Footprint(piece));
  for (RingPart& part : ring_) {
    for (RingBuffer& half : part) half.buffer = device.AllocatePageLocked(piece);
    readers_.emplace_back([this, &part](const std::stop_token& stop) { RunReader(stop, part); });
  }
}

void Uploader::Begin(std::span<Chunk* const> chunks) {
  chunks_ = chunks;
  index_ = 0;
  std::array<std::optional<size_t>, kSlots> last_in_slot;
  size_t streamed = 0;
  const std::scoped_lock lock(mutex_);
  for (size_t index = 0; index < chunks.size(); ++index) {
    Chunk& chunk = *chunks[index];
    if (chunk.filled) continue;
    Transfer& transfer = transfers_.emplace_back(Transfer{&chunk, index, chunk.kept.get()});
    if (chunk.kept) continue;
    const size_t slot = streamed++ % kSlots;
    transfer.target = window_[slot].get();
    transfer.follows = std::exchange(last_in_slot[slot], transfers_.size() - 1);
  }
  if (!transfers_.empty()) changed_.notify_all();
}

const Buffer& Uploader::Use(size_t index) {
  if (index < std::exchange(index_, index)) Fail(ErrorCode::kInternal, "weights are used out of their order");
  std::unique_lock lock(mutex_);
  while (consumed_ < transfers_.size() && transfers_[consumed_].index <= index) {
    Transfer& transfer = transfers_[consumed_];
    if (reached_ == consumed_) {
      const StepClock::Interval paging(StepClock::Use::kPaging);
      changed_.wait(lock, [&] { return transfer.arrived || transfer.error; });
      if (transfer.error) throw Error(*transfer.error);
      device_.Wait(Stream::kCompute, *transfer.arrived);
      ++reached_;
    }
    if (transfer.index == index) return *transfer.target;
    transfer.consumed = device_.Record(Stream::kCompute);
    ++consumed_;
    changed_.notify_all();
  }
  return *chunks_[index]->kept;
}

std::vector<Chunk*> Uploader::End() {
  std::unique_lock lock(mutex_);
  transfers_.resize(started_);
  changed_.wait(lock, [&] { return finished_ == started_; });
  const std::vector<Transfer> transfers = std::exchange(transfers_, {});
  started_ = finished_ = reached_ = consumed_ = 0;
  lock.unlock();

  if (!transfers.empty()) device_.Record(Stream::kCopy)->Await();
  device_.Record(Stream::kCompute)->Await();
  std::vector<Chunk*> arrived;
  for (const Transfer& transfer : transfers) {
    if (!transfer.arrived) continue;
    if (transfer.chunk->kept) {
      transfer.chunk->filled = true;
    } else {
      transfer.chunk->streamed = true;
    }
    arrived.push_back(transfer.chunk);
  }
  return arrived;
}

bool Uploader::CanStart() const {
  if (started_ == transfers_.size()) return false;
  const std::optional<size_t>& follows = transfers_[started_].follows;
  return !follows || *follows < consumed_;
}

void Uploader::RunReader(const std::stop_token& stop, RingPart& ring) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return CanStart(); })) {
    Transfer& transfer = transfers_[started_++];
    const EventPtr slot_free = transfer.follows ? transfers_[*transfer.follows].consumed : nullptr;
    lock.unlock();
    EventPtr arrived;
    std::optional<Error> error;
    try {
      if (slot_free) device_.Wait(Stream::kCopy, *slot_free);
      arrived = SendHostCopy(*transfer.chunk, *transfer.target);
      if (!arrived) arrived = SendThroughRing(*transfer.chunk, *transfer.target, ring);
    } catch (...) {
      error = CurrentError();
    }
    lock.lock();
    transfer.arrived = std::move(arrived);
    transfer.error = std::move(error);
    ++finished_;
    changed_.notify_all();
  }
}

EventPtr Uploader::SendHostCopy(Chunk& chunk, const Buffer& target) {
  HostCopy& copy = chunk.copy;
  const std::scoped_lock lock(copy.mutex_);
  if (copy.bytes_ == 0) return nullptr;
  if (!copy.buffer_) {
    BufferPtr buffer;
    try {
      buffer = device_.AllocatePageLocked(chunk.bytes);
    } catch (const Error&) {
      return nullptr;  // Systems limit page-locked memory, and the ring needs no more.
    }
    chunk.Read(0, {buffer->data(), static_cast<size_t>(chunk.bytes)}, page_cache_);
    copy.buffer_ = std::move(buffer);
  }
  device_.Upload({copy.buffer_->data(), static_cast<size_t>(chunk.bytes)}, target, 0);
  return copy.last_read_ = device_.Record(Stream::kCopy);
}

EventPtr Uploader::SendThroughRing(const Chunk& chunk, const Buffer& target, RingPart& ring) {
  for (int64_t offset = 0; offset < chunk.bytes; offset += ring[0].buffer->size()) {
    std::swap(ring[0], ring[1]);
    RingBuffer& half = ring[0];
    if (half.copied) half.copied->Await();
    const std::span piece(half.buffer->data(), std::min(half.buffer->size(), chunk.bytes - offset));
    chunk.Read(offset, piece, page_cache_);
    device_.Upload(piece, target, offset);
    half.copied = device_.Record(Stream::kCopy);
  }
  return ring[0].copied;
}

}  // namespace ballast
