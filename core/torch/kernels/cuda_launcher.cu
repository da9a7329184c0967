// The only file that nvcc compiles.

#include <cuda_runtime.h>

#include <unordered_map>

#include "core/torch/kernels/all_kernels.h"
#include "core/torch/kernels/cuda_launcher.h"

namespace ballast {

// Two blocks should fit on a multiprocessor, so that one reads while the other waits at a barrier. Plain
// weights for eight tokens would then spill registers.
template <typename Kernel>
constexpr int kLeastBlocks = 2;
template <DType kType>
constexpr int kLeastBlocks<gpu::Product<gpu::PlainFormat<kType>, gpu::kMostProductTokens>> = 1;

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kLeastBlocks<Kernel>)
    RunKernel(const __grid_constant__ typename Kernel::Arguments arguments) {
  __shared__ typename Kernel::Shared shared;
  Kernel::Run(arguments, shared);
}

namespace {

class CudaLauncher final : public KernelLauncher {
 public:
  explicit CudaLauncher(void (*fail)(int)) : fail_(fail) { gpu::AddAllKernels(*this); }

  template <typename... Kernels>
  void Add() {
    (entries_.emplace(Kernels::kId.number(),
                      Entry{reinterpret_cast<void*>(RunKernel<Kernels>), Kernels::kThreads}),
     ...);
  }

  void Launch(const KernelLaunch& launch) override {
    void* arguments = nullptr;
    const cudaKernelNodeParams node = NodeOf(launch, arguments);
    Check(cudaLaunchKernel(node.func, node.gridDim, node.blockDim, node.kernelParams, 0, cudaStreamLegacy));
  }

  std::unique_ptr<KernelGraph> MakeGraph(std::span<const KernelLaunch> launches) override {
    cudaGraph_t made = nullptr;
    Check(cudaGraphCreate(&made, 0));
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> plan(made, cudaGraphDestroy);
    cudaGraphNode_t last = nullptr;
    for (const KernelLaunch& launch : launches) {
      void* arguments = nullptr;
      const cudaKernelNodeParams node = NodeOf(launch, arguments);
      const cudaGraphNode_t before = last;
      Check(cudaGraphAddKernelNode(&last, made, before == nullptr ? nullptr : &before,
                                   before == nullptr ? 0 : 1, &node));
    }
    cudaGraphExec_t graph = nullptr;
    Check(cudaGraphInstantiateWithFlags(&graph, made, 0));
    return std::make_unique<Graph>(*this, graph);
  }

 private:
  struct Entry {
    void* function;
    unsigned threads;
  };

  class Graph final : public KernelGraph {
   public:
    Graph(const CudaLauncher& owner, cudaGraphExec_t graph) : owner_(owner), graph_(graph) {
      cudaGetDevice(&device_);
    }
    // Any thread may end it. The driver lets one that is running finish.
    ~Graph() override {
      cudaSetDevice(device_);
      cudaGraphExecDestroy(graph_);
    }

    void Launch() override { owner_.Check(cudaGraphLaunch(graph_, cudaStreamLegacy)); }

   private:
    const CudaLauncher& owner_;
    const cudaGraphExec_t graph_;
    int device_ = 0;
  };

  // The result points to `arguments`, which it sets.
  cudaKernelNodeParams NodeOf(const KernelLaunch& launch, void*& arguments) const {
    const Entry& entry = entries_.at(launch.kernel);
    arguments = const_cast<std::byte*>(launch.arguments.data());
    return {.func = entry.function,
            .gridDim = {launch.blocks[0], launch.blocks[1], launch.blocks[2]},
            .blockDim = {entry.threads},
            .sharedMemBytes = 0,
            .kernelParams = &arguments,
            .extra = nullptr};
  }

  void Check(cudaError_t result) const {
    if (result != cudaSuccess) fail_(result);
  }

  void (*const fail_)(int);
  std::unordered_map<uint32_t, Entry> entries_;
};

}  // namespace

std::unique_ptr<KernelLauncher> MakeCudaLauncher(void (*fail)(int)) {
  return std::make_unique<CudaLauncher>(fail);
}

}  // namespace ballast
