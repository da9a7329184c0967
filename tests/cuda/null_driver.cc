// libcuda and NVML. Their types are spelled out, since only their sizes matter.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/cuda/null_devices.h"

namespace {

using ballast::null_cuda::Devices;

constexpr int kNotSupported = 801;

struct NvmlMemory {
  int64_t total, free, used;
};

struct NvmlProcess {
  uint32_t id;
  int64_t used;
  uint32_t gpu_instance, compute_instance;
};

}  // namespace

extern "C" {

int cuInit() { return 0; }
int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  const std::scoped_lock lock(Devices::Get().mutex);
  *flags = 0;
  *active = Devices::Get().HasContext(device) ? 1 : 0;
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = &Devices::Get();
  return 0;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(+[] { return kNotSupported; });
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

int nvmlInit_v2() { return 0; }

// A handle is one more than the number of the bus, which is the device's.
int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, int64_t* handle) {
  *handle = 1 + std::strtol(std::strchr(bus_id, ':') + 1, nullptr, 10);
  return 0;
}

int nvmlDeviceGetMemoryInfo(int64_t handle, NvmlMemory* memory) {
  const Devices& devices = Devices::Get();
  const int64_t used = devices.AllUse(static_cast<int>(handle - 1));
  *memory = {devices.capacity(), devices.capacity() - used, used};
  return 0;
}

// Other programs are listed under this process's own id, as may happen in a container.
int nvmlDeviceGetComputeRunningProcesses_v3(int64_t handle, unsigned* count, NvmlProcess* processes) {
  Devices& devices = Devices::Get();
  const std::scoped_lock lock(devices.mutex);
  const auto id = static_cast<uint32_t>(devices.Setting("process-id", getpid()));
  *count = 0;
  if (id == 0) return 0;
  if (std::cmp_not_equal(id, getpid()))
    processes[(*count)++] = {static_cast<uint32_t>(getpid()), devices.Setting("others", 0)};
  processes[(*count)++] = {id, devices.OwnUse(static_cast<int>(handle - 1))};
  return 0;
}

// LibTorch looks these up for its message when a GPU is full.
int nvmlDeviceGetComputeRunningProcesses(int64_t /*handle*/, unsigned* count) {
  *count = 0;
  return 0;
}
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
int nvmlSystemGetCudaDriverVersion_v2() { return kNotSupported; }
int nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }

}  // extern "C"
