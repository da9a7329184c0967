// All of the project's code that is for CUDA alone, but for the launcher of its kernels.

#include "core/torch/gpu/gpu_driver.h"

#ifdef BALLAST_CUDA

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <map>
#include <vector>

#include "core/base/units.h"
#include "core/torch/kernels/cuda_launcher.h"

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

  // By the ids that the host knows processes by, which in a container are not their own.
  std::map<uint32_t, int64_t> UsedByEach() const {
    struct Process {
      uint32_t pid;
      int64_t used;  // -1 if it is not known.
      uint32_t gpu_instance, compute_instance;
    };
    std::vector<Process> processes(256);
    uint32_t count = processes.size();
    if (device_ == nullptr ||
        !Call("nvmlDeviceGetComputeRunningProcesses_v3", device_, &count, processes.data()))
      return {};
    std::map<uint32_t, int64_t> used;
    for (const Process& process : std::span(processes).first(count)) {
      if (process.used > 0) used[process.pid] = process.used;
    }
    return used;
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
    if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterPortable) == cudaSuccess) return true;
    cudaGetLastError();  // Else the next launch would report it.
    return false;
  }

  void UnlockPages(std::span<std::byte> memory) override {
    C10_CUDA_CHECK_WARN(cudaHostUnregister(memory.data()));
  }

  KernelLauncher* kernels() override { return launcher_.get(); }

  // Reading the last error clears it, unless it is one that lasts.
  std::optional<std::string> ReadLastingError() const override {
    cudaError_t state = cudaSuccess;
    for (int reading = 0; reading < 2; ++reading) {
      state = cudaStreamQuery(cudaStreamLegacy);
      cudaGetLastError();
      if (state == cudaSuccess || state == cudaErrorNotReady) return std::nullopt;
    }
    return cudaGetErrorString(state);
  }

  // It is the one whose use follows an allocation up and down again.
  void FindOwnProcess() override {
    constexpr int64_t kProbeBytes = 14 * kMiB;
    std::map<uint32_t, int64_t> before = nvml_.UsedByEach();
    void* probe = nullptr;
    C10_CUDA_CHECK(cudaMalloc(&probe, kProbeBytes));
    const std::map<uint32_t, int64_t> during = nvml_.UsedByEach();
    C10_CUDA_CHECK(cudaFree(probe));
    std::map<uint32_t, int64_t> after = nvml_.UsedByEach();
    std::vector<uint32_t> followers;
    for (const auto& [id, used] : during) {
      if (used - before[id] >= kProbeBytes && used - after[id] == kProbeBytes) followers.push_back(id);
    }
    if (followers.size() == 1) own_id_ = followers[0];
  }

  std::optional<int64_t> ReadOwnBytes() const override {
    if (!own_id_) return std::nullopt;
    const std::map<uint32_t, int64_t> used = nvml_.UsedByEach();
    const auto own = used.find(*own_id_);
    return own == used.end() ? std::nullopt : std::optional(own->second);
  }

  // The driver keeps a stack for each thread that can be resident.
  int64_t least_context() const override {
    return kKiB * properties_.multiProcessorCount * properties_.maxThreadsPerMultiProcessor;
  }

  std::optional<int64_t> ReadGrowth() const override {
    const std::optional<int64_t> used = nvml_.Used();
    return used && used_before_ ? std::optional(*used - *used_before_) : std::nullopt;
  }

 private:
  const c10::DeviceIndex index_;
  const Nvml nvml_;
  const std::optional<int64_t> used_before_;
  const std::unique_ptr<KernelLauncher> launcher_ =
      MakeCudaLauncher([](int error) { C10_CUDA_CHECK(static_cast<cudaError_t>(error)); });
  cudaDeviceProp properties_{};
  std::optional<uint32_t> own_id_;
};

}  // namespace

std::unique_ptr<GpuDriver> OpenCudaDriver(int index) { return std::make_unique<CudaDriver>(index); }

}  // namespace ballast

#else

std::unique_ptr<ballast::GpuDriver> ballast::OpenCudaDriver(int /*index*/) { return nullptr; }

#endif
