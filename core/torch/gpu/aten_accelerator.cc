#include "core/torch/gpu/aten_accelerator.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/os/anonymous_buffer.h"
#include "core/torch/device_errors.h"
#include "core/torch/gpu/gpu_driver.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

// CUDA makes a context on a thread's current device at almost any call, and every thread starts on the first
// GPU. So whatever may call the driver goes through here.
template <typename Work>
auto On(c10::Device device, const Work& work) {
  return OnDevice([&] {
    const c10::DeviceGuard current(device);
    return work();
  });
}

// For a destructor. Only a device that is lost fails to free something, and the watch reports that.
template <typename Work>
void FreeOn(c10::Device device, const Work& work) noexcept {
  try {
    On(device, work);
  } catch (const Error& error) {
    Log(LogLevel::kDebug, "{} has failed: {}", device.str(), error.what());
  }
}

class TensorBuffer final : public Buffer {
 public:
  explicit TensorBuffer(at::Tensor tensor)
      : Buffer(tensor.data_ptr(), tensor.numel()), tensor_(std::move(tensor)) {}

 private:
  at::Tensor tensor_;
};

class PageLockedBuffer final : public Buffer {
 public:
  PageLockedBuffer(GpuDriver& driver, c10::Device device, AnonymousBuffer memory)
      : Buffer(memory.data(), memory.size()), driver_(driver), device_(device), memory_(std::move(memory)) {
    madvise(data(), size(), MADV_HUGEPAGE);  // Fewer pages to fault and to pin.
    if (!driver_.LockPages(bytes()))
      Fail(ErrorCode::kDeviceFull, "the system refused to pin {} of memory", FormatBytes(size()));
  }
  ~PageLockedBuffer() override {
    FreeOn(device_, [this] { driver_.UnlockPages(bytes()); });
  }

 private:
  std::span<std::byte> bytes() const { return {data(), static_cast<size_t>(size())}; }

  GpuDriver& driver_;
  const c10::Device device_;
  AnonymousBuffer memory_;
};

struct StreamEvent final : DeviceEvent {
  explicit StreamEvent(const c10::Stream& stream) : event(stream.device_type()) { event.record(stream); }
  ~StreamEvent() override {
    FreeOn(event.device(), [this] { const c10::Event ending = std::move(event); });
  }
  void Await() const override {
    On(event.device(), [this] { event.synchronize(); });
  }

  c10::Event event;
};

// A GPU through LibTorch's device-generic interfaces. Its allocator keeps a pool for each stream, so weights
// are allocated on the copy stream and state on a third, which runs nothing.
class AtenAccelerator final : public Accelerator {
 public:
  AtenAccelerator(DeviceTraits traits, std::unique_ptr<GpuDriver> driver)
      : Accelerator(std::move(traits)),
        driver_(std::move(driver)),
        device_(this->traits().torch_device),
        compute_(at::accelerator::getCurrentStream(device_.index())),
        copy_(NewStream()),
        state_pool_(NewStream()) {
    // It fails here, and not in a request, if LibTorch has no kernels for this GPU.
    at::empty({1}, at::TensorOptions(device_)).fill_(1).item();
    driver_->FindOwnProcess();
  }

  // The allocator's rule: small requests share segments of 2 MiB, middling ones of 20, and large ones have
  // their own.
  int64_t Footprint(int64_t bytes) const override {
    if (bytes >= 10 * kMiB) return RoundUp(bytes, 2 * kMiB);
    const int64_t segment = bytes <= kMiB ? 2 * kMiB : 20 * kMiB;
    return CeilDiv(segment, segment / RoundUp(std::max<int64_t>(bytes, 1), 512));
  }

  BufferPtr Allocate(int64_t bytes, BufferUse use) override {
    return On(device_, [&] {
      at::Tensor tensor;
      {
        const c10::StreamGuard pool(use == BufferUse::kWeights ? copy_ : state_pool_);
        tensor = at::empty({bytes}, at::TensorOptions(device_).dtype(at::kByte));
      }
      if (use == BufferUse::kState) tensor.zero_();
      return std::make_unique<TensorBuffer>(std::move(tensor));
    });
  }

  BufferPtr AllocatePageLocked(int64_t bytes) override {
    return On(device_,
              [&] { return std::make_unique<PageLockedBuffer>(*driver_, device_, AnonymousBuffer(bytes)); });
  }

  void Upload(std::span<const std::byte> from, const Buffer& to, int64_t offset) override {
    On(device_, [&] {
      const c10::StreamGuard stream(copy_);
      ViewOf(to, device_, offset, {std::ssize(from)}, at::kByte).copy_(ViewOf(from), /*non_blocking=*/true);
    });
  }

  void Send(std::span<const std::byte> from, std::byte* to) override {
    On(device_, [&] { BytesAt(to, std::ssize(from), device_).copy_(ViewOf(from), /*non_blocking=*/true); });
  }

  void Fetch(const std::byte* from, std::span<std::byte> to) override {
    On(device_, [&] { ViewOf(to).copy_(BytesAt(from, std::ssize(to), device_), /*non_blocking=*/true); });
  }

  void Write(std::span<const std::byte> from, const Buffer& to, int64_t offset) override {
    On(device_, [&] { ViewOf(to, device_, offset, {std::ssize(from)}, at::kByte).copy_(ViewOf(from)); });
  }

  void Read(const Buffer& from, int64_t offset, std::span<std::byte> to) override {
    On(device_, [&] { ViewOf(to).copy_(ViewOf(from, device_, offset, {std::ssize(to)}, at::kByte)); });
  }

  EventPtr Record(Stream stream) override {
    return On(device_, [&] { return std::make_shared<StreamEvent>(Of(stream)); });
  }

  void Wait(Stream stream, const DeviceEvent& event) override {
    On(device_, [&] { static_cast<const StreamEvent&>(event).event.block(Of(stream)); });
  }

  KernelLauncher* kernels() override { return driver_->kernels(); }

  // The thread is this device's own. ATen chooses attention's kernel by the current device, not by its
  // tensors'.
  void BeginStep() override {
    OnDevice([this] { at::accelerator::setDeviceIndex(device_.index()); });
    allocated_before_step_ = ReadAllocator().allocated;
    at::accelerator::resetPeakStats(device_.index());
  }

  int64_t EndStep() override {
    return at::accelerator::getDeviceStats(device_.index()).allocated_bytes[0].peak - allocated_before_step_;
  }

  void LimitAllocator(int64_t bytes) override {
    const double fraction = static_cast<double>(bytes) / static_cast<double>(traits().capacity);
    On(device_, [&] { driver_->SetMemoryFraction(std::clamp(fraction, 0.0, 1.0)); });
  }

  void Trim() override {
    FreeOn(device_, [this] {
      at::accelerator::emptyCache();
      if (at::HostAllocator* host = at::getHostAllocator(device_.type())) host->empty_cache();
    });
  }

  AllocatorUsage ReadAllocator() override {
    const auto stats = at::accelerator::getDeviceStats(device_.index());
    const std::scoped_lock lock(mutex_);
    usage_ = {.allocated = stats.allocated_bytes[0].current,
              .reserved = stats.reserved_bytes[0].current,
              .stranded = stats.inactive_split_bytes[0].current,
              .peak_allocated = std::max(usage_.peak_allocated, stats.allocated_bytes[0].peak),
              .peak_reserved = std::max(usage_.peak_reserved, stats.reserved_bytes[0].peak)};
    return usage_;
  }

  DriverUsage ReadDriver() override {
    const int64_t reserved = ReadAllocator().reserved;
    const auto [free, total] =
        On(device_, [this] { return at::accelerator::getMemoryInfo(device_.index()); });
    const MemoryPool pool{static_cast<int64_t>(total), static_cast<int64_t>(total - free)};
    const std::optional<int64_t> own = driver_->ReadOwnBytes();
    const bool steady = ReadAllocator().reserved == reserved;  // A step may be running.
    const std::scoped_lock lock(mutex_);
    if (context_ && !steady) return {pool, *context_};
    if (own) {
      context_ = std::max<int64_t>(*own - reserved, 0);
      return {pool, *context_};
    }
    // Others' use may have changed during the start too. But the context is never more than all that is in
    // use.
    if (!context_) context_ = driver_->ReadGrowth().value_or(pool.used) - reserved;
    context_ =
        std::min(std::max(*context_, driver_->least_context()), std::max<int64_t>(pool.used - reserved, 0));
    return {pool, *context_};
  }

  std::optional<std::string> ReadLastingError() override {
    try {
      return On(device_, [this] { return driver_->ReadLastingError(); });
    } catch (const Error& error) {
      return error.what();  // It cannot even be made the current device.
    }
  }

 private:
  c10::Stream NewStream() const {
    return c10::impl::VirtualGuardImpl(device_.type()).getStreamFromGlobalPool(device_);
  }
  const c10::Stream& Of(Stream stream) const { return stream == Stream::kCompute ? compute_ : copy_; }

  const std::unique_ptr<GpuDriver> driver_;
  const c10::Device device_;
  const c10::Stream compute_;
  const c10::Stream copy_;
  const c10::Stream state_pool_;
  int64_t allocated_before_step_ = 0;

  std::mutex mutex_;  // Guards what follows.
  AllocatorUsage usage_;
  std::optional<int64_t> context_;
};

std::unique_ptr<Accelerator> Open(c10::Device device, DeviceId id) {
  std::unique_ptr<GpuDriver> driver = device.is_cuda() ? OpenCudaDriver(device.index()) : nullptr;
  if (!driver) FailFile("this build has no driver for it");
  at::globalContext().lazyInitDevice(device.type());
  const c10::DeviceGuard current(device);
  constexpr int64_t kLeastFree = 320 * kMiB;  // For the window, the libraries and a step.
  const auto [free, total] = at::accelerator::getMemoryInfo(device.index());
  if (std::cmp_less(free, kLeastFree))
    FailFile("other processes leave only {} of it", FormatBytes(static_cast<int64_t>(free)));
  DeviceTraits traits{.id = id,
                      .name = device.str(),
                      .product = driver->product(),
                      .torch_device = device.str(),
                      .capacity = static_cast<int64_t>(total),
                      .bf16 = driver->bf16(),
                      .slice_bytes = 32 * kMiB,
                      .scratch_bytes = 24 * kMiB,
                      .headroom = 96 * kMiB,
                      .host_headroom = 128 * kMiB};
  return std::make_unique<AtenAccelerator>(std::move(traits), std::move(driver));
}

}  // namespace

OpenedGpus OpenAccelerators(const DeviceChoice& choice) {
  std::vector<std::unique_ptr<Accelerator>> opened;
  const std::optional<c10::DeviceType> type = at::accelerator::getAccelerator();
  const int count = type ? at::accelerator::deviceCount() : 0;
  std::string problem = count == 0 ? "the driver is too old for this build"
                                   : Format("there is no such GPU among the {} here", count);

  for (int index = 0; type && index < count; ++index) {
    const c10::Device device(*type, static_cast<c10::DeviceIndex>(index));
    if (!choice.Admits(device.str())) continue;
    try {
      opened.push_back(
          OnDevice([&] { return Open(device, kFirstGpu + static_cast<DeviceId>(opened.size())); }));
    } catch (const Error& error) {
      problem = Format("{} cannot be used: {}", device.str(), error.what());
      if (count > 1) LogLine(LogLevel::kWarning, problem);
    }
  }
  return {std::move(opened), std::move(problem)};
}

}  // namespace ballast
