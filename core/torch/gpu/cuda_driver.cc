// All of the project's code that is for CUDA alone.

#include "core/torch/gpu/gpu_driver.h"

#ifdef BALLAST_CUDA

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <vector>

namespace ballast {
namespace {

// NVML comes with the driver and not with the toolkit, so it is looked for at run time.
class Nvml {
 public:
  explicit Nvml(const char* bus_id) {
    if (!Call("nvmlInit_v2") || !Call("nvmlDeviceGetHandleByPciBusId_v2", bus_id, &device_))
      device_ = nullptr;
  }

  std::optional<int64_t> Used() const {
    struct {
      uint64_t total, free, used;
    } memory{};
    if (device_ == nullptr || !Call("nvmlDeviceGetMemoryInfo", device_, &memory)) return std::nullopt;
    return memory.used;
  }

  std::optional<int64_t> UsedBy(pid_t pid) const {
    struct Process {
      uint32_t pid;
      int64_t used;  // -1 if it is not known.
      uint32_t gpu_instance, compute_instance;
    };
    std::vector<Process> processes(256);
    uint32_t count = processes.size();
    if (device_ == nullptr ||
        !Call("nvmlDeviceGetComputeRunningProcesses_v3", device_, &count, processes.data()))
      return std::nullopt;
    for (const Process& process : std::span(processes).first(count)) {
      if (std::cmp_equal(process.pid, pid) && process.used > 0) return process.used;
    }
    return std::nullopt;
  }

 private:
  template <typename... Arguments>
  static bool Call(const char* name, Arguments... arguments) {
    static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    void* function = library == nullptr ? nullptr : dlsym(library, name);
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  void* device_ = nullptr;
};

std::string BusId(int index) {
  std::array<char, 32> id{};
  C10_CUDA_CHECK(cudaDeviceGetPCIBusId(id.data(), id.size(), index));
  return id.data();
}

class CudaDriver final : public GpuDriver {
 public:
  explicit CudaDriver(int index)
      : index_(static_cast<c10::DeviceIndex>(index)),
        nvml_(BusId(index).c_str()),
        used_before_(nvml_.Used()) {
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties_, index));
  }

  std::string product() const override { return properties_.name; }
  bool bf16() const override { return properties_.major >= 8; }

  void SetMemoryFraction(double fraction) override {
    c10::cuda::CUDACachingAllocator::setMemoryFraction(fraction, index_);
  }

  bool LockPages(std::span<std::byte> memory) override {
    const c10::cuda::CUDAGuard guard(index_);
    if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterPortable) == cudaSuccess) return true;
    cudaGetLastError();  // Else the next launch would report it.
    return false;
  }

  void UnlockPages(std::span<std::byte> memory) override {
    const c10::cuda::CUDAGuard guard(index_);
    C10_CUDA_CHECK_WARN(cudaHostUnregister(memory.data()));
  }

  std::optional<int64_t> ReadOwnBytes() const override { return nvml_.UsedBy(getpid()); }

  std::optional<int64_t> ReadGrowth() const override {
    const std::optional<int64_t> used = nvml_.Used();
    return used && used_before_ ? std::optional(*used - *used_before_) : std::nullopt;
  }

 private:
  const c10::DeviceIndex index_;
  const Nvml nvml_;
  const std::optional<int64_t> used_before_;
  cudaDeviceProp properties_{};
};

}  // namespace

std::unique_ptr<GpuDriver> OpenCudaDriver(int index) { return std::make_unique<CudaDriver>(index); }

}  // namespace ballast

#else

std::unique_ptr<ballast::GpuDriver> ballast::OpenCudaDriver(int /*index*/) { return nullptr; }

#endif
