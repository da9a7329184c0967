#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/base/dtype.h"
#include "core/device/kernel_launcher.h"
#include "core/memory/reservation.h"
#include "core/os/system_limits.h"

namespace ballast {

// Memory on a device, or page-locked on the host. Nothing that is queued may use it when it ends.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // On a device this is a handle, which only the device can follow or offset.
  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 protected:
  Buffer(void* data, int64_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}

 private:
  std::byte* data_;
  int64_t size_;
};

// A point in a stream.
class DeviceEvent {
 public:
  virtual ~DeviceEvent() = default;
  // Returns once the stream has passed it.
  virtual void Await() const = 0;
};

using BufferPtr = std::unique_ptr<Buffer>;
using EventPtr = std::shared_ptr<const DeviceEvent>;

// Each runs its work in order, and neither waits for the other unless it is told to.
enum class Stream : uint8_t { kCompute, kCopy };

// The two are kept apart, and from activations, so that what stays does not strand the memory of what leaves.
enum class BufferUse : uint8_t {
  kWeights,
  kState,  // It starts as zeros.
};

struct DeviceTraits {
  // What attention computes in, for activations of that type.
  DType AttentionType(DType dtype) const { return dtype == DType::kBF16 && !bf16 ? DType::kF32 : dtype; }

  DeviceId id = kFirstGpu;
  std::string name;          // As in metrics: cuda:0.
  std::string product;       // As its maker calls it.
  std::string torch_device;  // What LibTorch computes on.
  int64_t capacity = 0;
  bool bf16 = true;  // Its fused attention takes bf16.
  // The most of a matrix in one product, and of a model in one copy. Answers depend on it, so no budget does.
  int64_t slice_bytes = 0;
  // What its libraries may allocate in a step, for their own use.
  int64_t scratch_bytes = 0;
  // What its driver may add between two measurements as it loads kernels, there and on the host.
  int64_t headroom = 0;
  int64_t host_headroom = 0;
};

struct AllocatorUsage {
  int64_t allocated = 0;
  int64_t reserved = 0;  // Taken from the driver.
  int64_t stranded = 0;  // Reserved and free, but beside something allocated, so that it cannot be returned.
  int64_t peak_allocated = 0;
  int64_t peak_reserved = 0;
};

struct DriverUsage {
  MemoryPool pool;      // With every process's use.
  int64_t context = 0;  // What this process holds outside the allocator.
};

// A GPU as the tiers see it: memory, two streams, and figures. Thread-safe. A call that the device has no
// memory for throws kDeviceFull.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  const DeviceTraits& traits() const { return traits_; }
  DeviceId id() const { return traits_.id; }

  // What each of many buffers of that size takes from the driver.
  virtual int64_t Footprint(int64_t bytes) const = 0;
  virtual BufferPtr Allocate(int64_t bytes, BufferUse use) = 0;
  virtual BufferPtr AllocatePageLocked(int64_t bytes) = 0;

  // Queues a copy on the copy stream. `from` is page-locked, and must stay as it is until the copy has ended.
  virtual void Upload(std::span<const std::byte> from, const Buffer& to, int64_t offset) = 0;
  // These queue a copy on the compute stream, to or from any address on the device. The host's side is
  // page-locked, and belongs to the copy until it has ended.
  virtual void Send(std::span<const std::byte> from, std::byte* to) = 0;
  virtual void Fetch(const std::byte* from, std::span<std::byte> to) = 0;
  // These follow what the compute stream has queued, and return when they are done.
  virtual void Write(std::span<const std::byte> from, const Buffer& to, int64_t offset) = 0;
  virtual void Read(const Buffer& from, int64_t offset, std::span<std::byte> to) = 0;

  virtual EventPtr Record(Stream stream) = 0;
  // What is queued on `stream` from now on runs after `event`.
  virtual void Wait(Stream stream, const DeviceEvent& event) = 0;

  // Null if the device cannot run Ballast's own kernels.
  virtual KernelLauncher* kernels() = 0;

  // These bracket a step's tensors, on the thread that runs it. The second returns the most that they took at
  // once.
  virtual void BeginStep() = 0;
  virtual int64_t EndStep() = 0;

  // The allocator fails rather than reserve more than this.
  virtual void LimitAllocator(int64_t bytes) = 0;
  // Gives what the allocators of device and page-locked memory have cached back to the driver.
  virtual void Trim() = 0;
  virtual AllocatorUsage ReadAllocator() = 0;
  // Call it first after a warm-up: a driver that cannot tell processes apart is measured only then.
  virtual DriverUsage ReadDriver() = 0;
  // The driver's words for an error that only a new process can clear, if there has been one.
  virtual std::optional<std::string> ReadLastingError() = 0;

 protected:
  explicit Accelerator(DeviceTraits traits) : traits_(std::move(traits)) {}

 private:
  const DeviceTraits traits_;
};

struct OpenedGpus {
  std::vector<std::unique_ptr<Accelerator>> devices;
  std::string problem;  // Why there are none.
};

// Brackets a step's tensors. `peak` gets the most that they took at once.
class StepScope {
 public:
  StepScope(Accelerator& device, int64_t& peak) : device_(device), peak_(peak) { device_.BeginStep(); }
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;
  ~StepScope() { peak_ = device_.EndStep(); }

 private:
  Accelerator& device_;
  int64_t& peak_;
};

}  // namespace ballast
