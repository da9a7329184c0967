#include "core/device/host_ring.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

constexpr int64_t kRingAlignment = 64;

}  // namespace

HostRing::HostRing(Accelerator& device, MemoryManager& memory)
    : device_(device),
      piece_bytes_(RoundUp(device.traits().slice_bytes / 8, kRingAlignment)),
      charge_(memory.Reserve(Purpose::kStaging, Lifetime::kStanding,
                             2 * AnonymousBuffer::Footprint(piece_bytes_))) {
  for (Half& half : halves_) half.buffer = device.AllocatePageLocked(piece_bytes_);
}

void HostRing::Deliver(Half& half) {
  half.used = 0;
  half.passed = nullptr;
  for (const std::function<void()>& deliver : std::exchange(half.deliveries, {})) deliver();
}

std::span<std::byte> HostRing::Take(int64_t bytes) {
  if (halves_[0].used + bytes > piece_bytes_) {
    halves_[0].passed = device_.Record(Stream::kCompute);
    std::swap(halves_[0], halves_[1]);
    if (halves_[0].passed) halves_[0].passed->Await();
    Deliver(halves_[0]);
  }
  Half& half = halves_[0];
  const std::span room(half.buffer->data() + half.used, bytes);
  half.used += RoundUp(bytes, kRingAlignment);
  return room;
}

void HostRing::Send(std::span<const std::byte> from, std::byte* to) {
  for (int64_t done = 0; done < std::ssize(from); done += piece_bytes_) {
    const std::span room = Take(std::min(piece_bytes_, std::ssize(from) - done));
    std::ranges::copy(from.subspan(done, room.size()), room.begin());
    device_.Send(room, to + done);
  }
}

void HostRing::Fetch(const std::byte* from, int64_t bytes, const Receiver& receive) {
  for (int64_t done = 0; done < bytes; done += piece_bytes_) {
    const std::span room = Take(std::min(piece_bytes_, bytes - done));
    device_.Fetch(from + done, room);
    halves_[0].deliveries.emplace_back([receive, done, room] { receive(done, room); });
  }
}

void HostRing::Await() {
  device_.Record(Stream::kCompute)->Await();
  Deliver(halves_[1]);
  Deliver(halves_[0]);
}

void HostRing::Reset() {
  for (Half& half : halves_) {
    half.deliveries.clear();
    Deliver(half);
  }
}

}  // namespace ballast
