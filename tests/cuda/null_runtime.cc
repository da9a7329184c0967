// libcudart. A function that is not here is the real one's, which fails for want of a driver.

#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <format>
#include <utility>
#include <vector>

#include "tests/cuda/null_devices.h"

namespace {

using ballast::null_cuda::Devices;
using ballast::null_cuda::Stream;

template <typename Work>
cudaError_t Runtime(std::string_view function, const Work& work) {
  const int error = ballast::null_cuda::Call(function, work);
  if (error != cudaSuccess && error != cudaErrorNotReady) Devices::last_error = error;
  return static_cast<cudaError_t>(error);
}

cudaError_t Ignore(std::string_view function) {
  return Runtime(function, [](Devices& /*devices*/) {});
}

struct Event {
  Stream* stream = nullptr;
  int64_t queued = 0;
};

using Graph = std::vector<std::string>;  // Its kernels' names.

struct Configuration {
  dim3 blocks, threads;
  size_t shared_bytes;
  void* stream;
};
thread_local Configuration pushed;

bool IsValid(const dim3& blocks, const dim3& threads) {
  const unsigned count = threads.x * threads.y * threads.z;
  return blocks.x > 0 && blocks.y > 0 && blocks.z > 0 && blocks.y < 65536 && blocks.z < 65536 && count > 0 &&
         count <= 1024;
}

cudaError_t Launch(std::string_view function, const void* kernel, const dim3& blocks, const dim3& threads,
                   cudaStream_t stream) {
  return Runtime(function, [&](Devices& devices) {
    if (!IsValid(blocks, threads)) return cudaErrorInvalidConfiguration;
    devices.RunKernel("launch", devices.kernel_names.at(kernel), stream);
    return cudaSuccess;
  });
}

bool IsPageLocked(const Devices& devices, const void* address) {
  const auto* const at = static_cast<const char*>(address);
  const auto after = devices.page_locked.upper_bound(at);
  return after != devices.page_locked.begin() && at < std::prev(after)->first + std::prev(after)->second;
}

cudaDeviceProp PropertiesOfAny() {
  const Devices& devices = Devices::Get();
  cudaDeviceProp properties{};
  std::strcpy(properties.name, "Null");
  properties.major = static_cast<int>(devices.Setting("major", 8));
  properties.minor = properties.major == 7 ? 5 : (properties.major == 8 ? 9 : 0);
  properties.totalGlobalMem = devices.capacity();
  properties.multiProcessorCount = 24;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxGridSize[0] = 0x7FFFFFFF;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.maxThreadsPerMultiProcessor = 1536;
  properties.maxBlocksPerMultiProcessor = 24;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = 99 << 10;
  properties.sharedMemPerMultiprocessor = 100 << 10;
  properties.l2CacheSize = 32 << 20;
  properties.unifiedAddressing = 1;
  return properties;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {

// What nvcc's code calls, as a library loads and at each launch.

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const void* function, char* /*on_device*/, const char* name) {
  const std::scoped_lock lock(Devices::Get().mutex);
  Devices::Get().kernel_names[function] = name;
}

unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_bytes, void* stream) {
  pushed = {blocks, threads, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* blocks, dim3* threads, size_t* shared_bytes, void** stream) {
  std::tie(*blocks, *threads, *shared_bytes, *stream) =
      std::tie(pushed.blocks, pushed.threads, pushed.shared_bytes, pushed.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** /*arguments*/,
                               size_t /*shared_bytes*/, cudaStream_t stream) {
  return Launch(__func__, kernel, blocks, threads, stream);
}

// These make no context.

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(Devices::Get().Setting("count", 1));
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = Devices::current;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = PropertiesOfAny();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const cudaDeviceProp properties = PropertiesOfAny();
  const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrComputeCapabilityMajor, properties.major},
      {cudaDevAttrComputeCapabilityMinor, properties.minor},
      {cudaDevAttrMultiProcessorCount, properties.multiProcessorCount},
      {cudaDevAttrMaxGridDimX, properties.maxGridSize[0]},
      {cudaDevAttrMaxSharedMemoryPerBlock, properties.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, properties.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, properties.sharedMemPerMultiprocessor}};
  *value = known.contains(attribute) ? known.at(attribute) : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  *std::format_to_n(id, size - 1, "0000:{:02}:00.0", device).out = 0;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
cudaError_t cudaPeekAtLastError() { return static_cast<cudaError_t>(Devices::last_error); }
cudaError_t cudaGetLastError() { return static_cast<cudaError_t>(std::exchange(Devices::last_error, 0)); }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }

// Each of the rest does, as this one has since CUDA 12. A device that is lost can still be chosen.
cudaError_t cudaSetDevice(int device) {
  Devices::current = device;
  ballast::null_cuda::Call(__func__, [](Devices& /*devices*/) {});
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return Runtime(__func__, [&](Devices& devices) {
    *address = devices.Allocate(static_cast<int64_t>(bytes));
    return *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
  });
}

cudaError_t cudaFree(void* address) {
  return Runtime(__func__, [&](Devices& devices) {
    devices.AwaitAll();
    devices.Free(address);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Runtime(__func__, [&](Devices& devices) {
    *total = devices.capacity();
    *free = std::max<int64_t>(devices.capacity() - devices.AllUse(Devices::current), 0);
  });
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return Runtime(__func__, [&](Devices& devices) {
    devices.page_locked[static_cast<char*>(address)] = static_cast<int64_t>(bytes);
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return Runtime(__func__, [&](Devices& devices) { devices.page_locked.erase(static_cast<char*>(address)); });
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  *address = new char[bytes];
  return cudaHostRegister(*address, bytes, flags);
}

cudaError_t cudaFreeHost(void* address) {
  const cudaError_t result = cudaHostUnregister(address);
  delete[] static_cast<char*>(address);
  return result;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return Runtime(__func__, [&](Devices& devices) {
    *attributes = {};
    if (IsPageLocked(devices, address)) attributes->type = cudaMemoryTypeHost;
    if (const auto* allocation = devices.Find(address, 1)) {
      attributes->type = cudaMemoryTypeDevice;
      attributes->device = allocation->device;
    }
  });
}

// A copy to or from pageable memory may hold the host up, so it counts as a wait.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  return Runtime(__func__, [&](Devices& devices) {
    const auto bytes = static_cast<int64_t>(size);
    const bool up = kind == cudaMemcpyHostToDevice;
    const bool down = kind == cudaMemcpyDeviceToHost;
    if ((!down && devices.Find(to, bytes) == nullptr) || (!up && devices.Find(from, bytes) == nullptr))
      return cudaErrorInvalidValue;
    if (down) {
      const bool is_true = bytes == 1 && ++devices.verdicts != devices.Setting("false-verdict", 0);
      std::memset(to, is_true ? 1 : 0, size);
    }
    devices.RunKernel(up ? "up" : (down ? "down" : "copy"), std::to_string(bytes), handle);
    Stream& stream = devices.StreamOf(handle);
    if ((up || down) && !IsPageLocked(devices, up ? from : to)) devices.Await(stream, stream.queued);
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* /*address*/, int /*value*/, size_t bytes, cudaStream_t stream) {
  return Runtime(__func__,
                 [&](Devices& devices) { devices.RunKernel("fill", std::to_string(bytes), stream); });
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return Ignore(__func__);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  *stream = reinterpret_cast<cudaStream_t>(new int64_t);
  return Ignore(__func__);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return Ignore(__func__);
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return Runtime(__func__, [&](Devices& devices) {
    const Stream& stream = devices.StreamOf(handle);
    return stream.done == stream.queued ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return Runtime(__func__, [&](Devices& devices) {
    devices.Await(devices.StreamOf(handle), devices.StreamOf(handle).queued);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return Runtime(__func__, [](Devices& devices) { devices.AwaitAll(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t /*event*/, unsigned /*flags*/) {
  return Ignore(__func__);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return Runtime(__func__, [&](Devices& /*devices*/) { *event = reinterpret_cast<cudaEvent_t>(new Event); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete reinterpret_cast<Event*>(event);
  return Ignore(__func__);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return Runtime(__func__, [&](Devices& devices) {
    Stream& stream = devices.StreamOf(handle);
    *reinterpret_cast<Event*>(event) = {&stream, stream.queued};
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return Runtime(__func__, [&](Devices& /*devices*/) {
    const Event& event = *reinterpret_cast<Event*>(handle);
    return event.queued <= event.stream->done ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return Runtime(__func__, [&](Devices& devices) {
    const Event& event = *reinterpret_cast<Event*>(handle);
    devices.Await(*event.stream, event.queued);
  });
}

// Kernels and graphs.

cudaError_t cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** /*arguments*/,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  return Launch(__func__, kernel, blocks, threads, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void** /*arguments*/) {
  return Launch(__func__, kernel, launch->gridDim, launch->blockDim, launch->stream);
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return Ignore(__func__);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  const cudaDeviceProp properties = PropertiesOfAny();
  *attributes = {};
  attributes->maxThreadsPerBlock = properties.maxThreadsPerBlock;
  attributes->ptxVersion = attributes->binaryVersion = properties.major == 7 ? 75 : 10 * properties.major;
  return Ignore(__func__);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*kernel*/,
                                                                   int /*threads*/, size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  *blocks = 2;
  return Ignore(__func__);
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
  return Runtime(__func__, [&](Devices& /*devices*/) { *graph = reinterpret_cast<cudaGraph_t>(new Graph); });
}

// Each node must follow the last, which is the only order that Ballast's kernels can take.
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t handle, const cudaGraphNode_t* before,
                                   size_t count, const cudaKernelNodeParams* launch) {
  return Runtime(__func__, [&](Devices& devices) {
    Graph& graph = *reinterpret_cast<Graph*>(handle);
    const size_t follows = count == 1 ? reinterpret_cast<size_t>(before[0]) : 0;
    if (follows != graph.size() || !IsValid(launch->gridDim, launch->blockDim)) return cudaErrorInvalidValue;
    graph.emplace_back(devices.kernel_names.at(launch->func));
    *node = reinterpret_cast<cudaGraphNode_t>(graph.size());  // NOLINT(performance-no-int-to-ptr)
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return Runtime(__func__, [&](Devices& devices) {
    *made = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
    devices.Log("instantiate");
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return Runtime(__func__, [&](Devices& devices) {
    devices.Log("graph");
    for (const std::string& name : *reinterpret_cast<Graph*>(graph)) devices.RunKernel("node", name, stream);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return Ignore(__func__);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return Ignore(__func__);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
