// ballastd with simulated GPUs, on which ATen's CPU kernels and the host's run of Ballast's own compute. The
// folder SIMULATED_GPUS has a folder for each, named 0, 1 and so on, whose files steer it:
//
//   capacity    its size in bytes
//   slice       the device's slice, in bytes
//   no-bf16     if this is there, its attention does not take bf16
//   others      what other processes use, in bytes; read with each reading of the driver
//   failures    how many allocations pass and how many then fail; taken, and deleted, at the next step
//   most-tensor a larger tensor than this many bytes always fails
//   hold        while this is there, a step that has begun waits, and the file `held` says so
//   broken      the KernelKind, as a number, whose barriers are taken out; read at each step
//   lost        if this is there, the device has an error that lasts

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/log.h"
#include "core/engine/engine.h"
#include "core/os/process.h"
#include "server/daemon.h"
#include "tests/support/host_kernels.h"
#include "tests/support/simulated_device.h"

namespace ballast {
namespace {

// LibTorch has one allocator for the CPU. This one hands a thread's tensors to the device whose step it is
// running.
class RoutingAllocator final : public c10::Allocator {
 public:
  static void RouteThisThread(c10::Allocator* device) {
    static RoutingAllocator installed;
    device_ = device;
  }

 private:
  RoutingAllocator() : host_(c10::GetCPUAllocator()) { c10::SetCPUAllocator(this, /*priority=*/100); }

  c10::Allocator& chosen() const { return device_ != nullptr ? *device_ : *host_; }
  c10::DataPtr allocate(size_t size) override { return chosen().allocate(size); }
  c10::DeleterFnPtr raw_deleter() const override { return chosen().raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static inline thread_local c10::Allocator* device_ = nullptr;
  c10::Allocator* const host_;
};

class SteeredDevice final : public SimulatedDevice, public c10::Allocator {
 public:
  SteeredDevice(const DeviceTraits& traits, Path folder)
      : SimulatedDevice(traits, traits.id, false), folder_(std::move(folder)) {}

  ~SteeredDevice() override {
    if (faults() > 0 || ReadAllocator().allocated > 0 || pinned_bytes() > 0)
      Log(LogLevel::kError, "{} ends with {} faults and {} bytes", traits().name, faults(),
          ReadAllocator().allocated + pinned_bytes());
  }

  static int64_t Setting(const Path& file, int64_t otherwise) {
    int64_t value = 0;
    return std::ifstream(file) >> value ? value : otherwise;
  }

  void BeginStep() override {
    SimulatedDevice::BeginStep();
    if (int64_t skipped = 0, count = 0; std::ifstream(folder_ / "failures") >> skipped >> count) {
      InjectFailures(skipped, count);
      std::filesystem::remove(folder_ / "failures");
    }
    most_tensor_ = Setting(folder_ / "most-tensor", traits().capacity);
    kernels_.barrier_holds = nullptr;
    if (const int64_t broken = Setting(folder_ / "broken", -1); broken >= 0)
      kernels_.barrier_holds = [broken](uint32_t kernel, const auto& /*site*/) {
        return kernel >> 16 != broken;
      };
    RoutingAllocator::RouteThisThread(this);
    if (!IdentifyFile(folder_ / "hold")) return;
    std::ofstream(folder_ / "held").close();
    while (IdentifyFile(folder_ / "hold")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::filesystem::remove(folder_ / "held");
  }

  int64_t EndStep() override {
    RoutingAllocator::RouteThisThread(nullptr);
    return SimulatedDevice::EndStep();
  }

  DriverUsage ReadDriver() override {
    SetOthersUse(Setting(folder_ / "others", 0));
    return SimulatedDevice::ReadDriver();
  }

  KernelLauncher* kernels() override { return &kernels_; }

  EventPtr Record(Stream stream) override {
    if (const std::optional<std::string> error = ReadLastingError())
      throw Error(ErrorCode::kInternal, *error);
    return SimulatedDevice::Record(stream);
  }

  std::optional<std::string> ReadLastingError() override {
    return IdentifyFile(folder_ / "lost") ? std::optional("a simulated assertion") : std::nullopt;
  }

 private:
  struct alignas(64) Header {
    SteeredDevice* device;
    int64_t bytes;
  };

  static void Free(void* data) {
    if (data == nullptr) return;
    Header* header = static_cast<Header*>(data) - 1;
    std::memset(data, 0xff, header->bytes);
    header->device->Give(header->bytes);
    std::free(header);
  }

  c10::DataPtr allocate(size_t size) override {
    const int64_t bytes = RoundUp(static_cast<int64_t>(size), sizeof(Header));
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= most_tensor_ && Take(bytes), "simulated");
    void* data = new (std::aligned_alloc(alignof(Header), sizeof(Header) + bytes)) Header{this, bytes} + 1;
    std::memset(data, 0xff, bytes);
    return {data, data, Free, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  const Path folder_;
  int64_t most_tensor_ = 0;
  HostKernels kernels_{1};
};

void Simulate(EngineOptions& options) {
  const auto devices = std::make_shared<std::vector<Accelerator*>>();
  options.open_gpus = [devices](const DeviceChoice& choice) {
    const Path root = Environment("SIMULATED_GPUS").value_or("");
    std::vector<std::unique_ptr<Accelerator>> opened;
    for (int index = 0; IdentifyFile(root / std::to_string(index)); ++index) {
      const Path folder = root / std::to_string(index);
      const DeviceTraits traits{.id = kFirstGpu + static_cast<DeviceId>(opened.size()),
                                .name = Format("cuda:{}", index),
                                .product = "Simulated",
                                .torch_device = "cpu",
                                .capacity = SteeredDevice::Setting(folder / "capacity", kGiB),
                                .bf16 = !IdentifyFile(folder / "no-bf16"),
                                .slice_bytes = SteeredDevice::Setting(folder / "slice", kMiB),
                                .scratch_bytes = 8 * kMiB,
                                .headroom = 2 * kMiB,
                                .host_headroom = 48 * kMiB};
      if (choice.Admits(traits.name))
        devices->push_back(opened.emplace_back(std::make_unique<SteeredDevice>(traits, folder)).get());
    }
    return opened;
  };
  options.resident_bytes = [devices] {
    int64_t bytes = ResidentBytes();
    for (Accelerator* device : *devices) bytes -= device->ReadAllocator().allocated;
    return bytes;
  };
}

}  // namespace

}  // namespace ballast

int main(int argc, char** argv) { return ballast::DaemonMain(argc, argv, ballast::Simulate); }
