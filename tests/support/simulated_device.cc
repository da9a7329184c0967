#include "tests/support/simulated_device.h"

#include <algorithm>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {
namespace {

constexpr int kPoison = 0xff;  // NaN in every type.

Stream Other(Stream stream) { return stream == Stream::kCopy ? Stream::kCompute : Stream::kCopy; }

}  // namespace

class SimulatedDevice::Memory final : public Buffer {
 public:
  Memory(SimulatedDevice& device, AnonymousBuffer memory, bool pinned)
      : Buffer(memory.data(), memory.size()), device_(device), memory_(std::move(memory)), pinned_(pinned) {
    std::memset(data(), kPoison, size());
  }

  ~Memory() override {
    if (!pinned_) device_.Give(device_.Footprint(size()));
    const std::scoped_lock lock(device_.mutex_);
    if (pinned_) device_.pinned_ -= size();
    std::memset(data(), kPoison, size());
    const auto inside = [this](const std::byte* address) {
      return address >= data() && address < data() + size();
    };
    for (const Stream stream : {Stream::kCompute, Stream::kCopy}) {
      const Queue& queue = device_.QueueOf(stream);
      if (std::ranges::none_of(queue.work,
                               [&](const Work& work) { return std::ranges::any_of(work.touches, inside); }))
        continue;
      ++device_.faults_;
      device_.RunTo(stream, queue.queued());
    }
  }

 private:
  SimulatedDevice& device_;
  AnonymousBuffer memory_;
  const bool pinned_;
};

struct SimulatedDevice::Event final : DeviceEvent {
  Event(SimulatedDevice& owner, Stream on, int64_t at) : device(owner), stream(on), position(at) {}

  void Await() const override {
    const std::scoped_lock lock(device.mutex_);
    device.RunTo(stream, position);
  }

  SimulatedDevice& device;
  Stream stream;
  int64_t position;
};

SimulatedDevice::SimulatedDevice(DeviceTraits traits, uint64_t seed, bool queues_compute)
    : Accelerator(std::move(traits)),
      queues_compute_(queues_compute),
      dice_(seed),
      limit_(this->traits().capacity) {}

SimulatedDevice::~SimulatedDevice() = default;

void SimulatedDevice::RunTo(Stream stream, int64_t position) {
  Queue& queue = QueueOf(stream);
  while (queue.done < position) {
    if (stream == Stream::kCopy) {
      const auto run_end = std::ranges::find_if(queue.work, [](const Work& work) { return !work.run; });
      std::shuffle(queue.work.begin(), run_end, dice_);
    }
    const Work work = std::move(queue.work.front());
    queue.work.pop_front();
    ++queue.done;
    work.run ? work.run() : RunTo(Other(stream), work.awaits);
  }
}

void SimulatedDevice::Launch(const Buffer& buffer, std::function<void()> kernel) {
  const std::scoped_lock lock(mutex_);
  Queue& queue = QueueOf(Stream::kCompute);
  queue.work.push_back({std::move(kernel), {buffer.data()}});
  if (dice_() % 8 == 0) RunTo(Stream::kCompute, queue.queued());
}

void SimulatedDevice::Upload(std::span<const std::byte> from, const Buffer& to, int64_t offset) {
  const std::scoped_lock lock(mutex_);
  Queue& queue = QueueOf(Stream::kCopy);
  queue.work.push_back(
      {[from, target = to.data() + offset] { std::ranges::copy(from, target); }, {from.data(), to.data()}});
  if (dice_() % 8 == 0) RunTo(Stream::kCopy, queue.queued());
}

void SimulatedDevice::CopyInTurn(const std::byte* from, std::span<std::byte> to) {
  const std::scoped_lock lock(mutex_);
  Queue& queue = QueueOf(Stream::kCompute);
  queue.work.push_back({[from, to] { std::copy_n(from, to.size(), to.begin()); }, {from, to.data()}});
  if (!queues_compute_ || dice_() % 8 == 0) RunTo(Stream::kCompute, queue.queued());
}

void SimulatedDevice::Send(std::span<const std::byte> from, std::byte* to) {
  CopyInTurn(from.data(), {to, from.size()});
}

void SimulatedDevice::Fetch(const std::byte* from, std::span<std::byte> to) { CopyInTurn(from, to); }

void SimulatedDevice::Write(std::span<const std::byte> from, const Buffer& to, int64_t offset) {
  Record(Stream::kCompute)->Await();
  std::ranges::copy(from, to.data() + offset);
}

void SimulatedDevice::Read(const Buffer& from, int64_t offset, std::span<std::byte> to) {
  Record(Stream::kCompute)->Await();
  std::copy_n(from.data() + offset, to.size(), to.begin());
}

EventPtr SimulatedDevice::Record(Stream stream) {
  const std::scoped_lock lock(mutex_);
  QueueOf(stream).work.emplace_back();
  return std::make_shared<Event>(*this, stream, QueueOf(stream).queued());
}

void SimulatedDevice::Wait(Stream stream, const DeviceEvent& event) {
  const auto& awaited = static_cast<const Event&>(event);
  const std::scoped_lock lock(mutex_);
  if (awaited.stream != stream) QueueOf(stream).work.push_back({.awaits = awaited.position});
  if (stream == Stream::kCompute && !queues_compute_) RunTo(stream, QueueOf(stream).queued());
}

bool SimulatedDevice::Take(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (allocations_to_fail_ > 0 && allocations_to_skip_-- <= 0) {
    --allocations_to_fail_;
    return false;
  }
  const int64_t allocated = usage_.allocated + bytes;
  if (allocated > usage_.reserved &&
      allocated > std::min(limit_, traits().capacity - others_ - kContextBytes))
    return false;
  usage_.allocated = allocated;
  usage_.reserved = std::max(usage_.reserved, allocated);
  usage_.peak_allocated = usage_.peak_reserved = std::max(usage_.peak_reserved, allocated);
  step_peak_ = std::max(step_peak_, allocated);
  return true;
}

void SimulatedDevice::Give(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  usage_.allocated -= bytes;
}

int64_t SimulatedDevice::Footprint(int64_t bytes) const { return AnonymousBuffer::Footprint(bytes); }

BufferPtr SimulatedDevice::Allocate(int64_t bytes, BufferUse use) {
  if (!Take(Footprint(bytes))) Fail(ErrorCode::kDeviceFull, "the GPU's driver is out of memory");
  auto buffer = std::make_unique<Memory>(*this, AnonymousBuffer(bytes), false);
  if (use == BufferUse::kState) std::memset(buffer->data(), 0, bytes);
  return buffer;
}

BufferPtr SimulatedDevice::AllocatePageLocked(int64_t bytes) {
  auto buffer = std::make_unique<Memory>(*this, AnonymousBuffer(bytes), true);
  const std::scoped_lock lock(mutex_);
  pinned_ += buffer->size();
  return buffer;
}

void SimulatedDevice::BeginStep() {
  const std::scoped_lock lock(mutex_);
  step_start_ = step_peak_ = usage_.allocated;
}

int64_t SimulatedDevice::EndStep() {
  const std::scoped_lock lock(mutex_);
  return step_peak_ - step_start_;
}

void SimulatedDevice::LimitAllocator(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
}

void SimulatedDevice::Trim() {
  const std::scoped_lock lock(mutex_);
  usage_.reserved = usage_.allocated;
}

AllocatorUsage SimulatedDevice::ReadAllocator() {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

DriverUsage SimulatedDevice::ReadDriver() {
  const std::scoped_lock lock(mutex_);
  return {{traits().capacity, std::min(others_ + kContextBytes + usage_.reserved, traits().capacity)},
          kContextBytes};
}

void SimulatedDevice::SetOthersUse(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  others_ = bytes;
}

void SimulatedDevice::InjectFailures(int64_t skipped, int64_t count) {
  const std::scoped_lock lock(mutex_);
  allocations_to_skip_ = skipped;
  allocations_to_fail_ = count;
}

int64_t SimulatedDevice::faults() const {
  const std::scoped_lock lock(mutex_);
  return faults_;
}

int64_t SimulatedDevice::pinned_bytes() const {
  const std::scoped_lock lock(mutex_);
  return pinned_;
}

}  // namespace ballast
