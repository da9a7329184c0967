#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/device_choice.h"
#include "core/catalog/model.h"
#include "core/catalog/runnable.h"
#include "core/device/accelerator.h"
#include "core/nn/backend.h"
#include "core/tasks/tune/micro_batch.h"
#include "core/weights/gpus.h"

namespace ballast {

// It is the same for every GPU.
struct GpuSetup {
  bool tf32 = true;         // Products in f32 may round their inputs to TF32.
  bool own_kernels = true;  // Without Ballast's own, LibTorch's do everything.
};

// All that Ballast asks of LibTorch. The shared library made of core/torch implements it, and takes the rest
// of core's code from the program that has loaded it, so both see the same statics and exception types.
class TorchLibrary {
 public:
  virtual ~TorchLibrary() = default;

  // Has LibTorch compute on the calling thread's team, which has that many threads. Call it before any
  // operator.
  virtual void JoinTeam(int threads) = 0;
  // Frees the buffers that MKL keeps.
  virtual void Trim() = 0;

  // Throws kFailedPrecondition for a program that this LibTorch cannot run. The arguments outlive the result.
  virtual std::unique_ptr<Runnable> Bind(const ModelDescription& description, WeightStore& weights,
                                         MemoryManager& memory) = 0;
  virtual std::unique_ptr<MicroBatch> MakeMicroBatch(const MicroBatch::Setup& setup,
                                                     const MicroBatch::Samples& samples) = 0;

  // Opens the GPUs that `choice` admits, with ids from kFirstGpu on.
  virtual OpenedGpus OpenGpus(const DeviceChoice& choice) = 0;
  virtual std::unique_ptr<Backend> MakeGpuBackend(MemoryManager& memory, Gpu& gpu, const GpuSetup& setup) = 0;
};

// The shared library's entry, which sets LibTorch's allocators up at its first call.
using TorchEntry = TorchLibrary*();
inline constexpr const char* kTorchEntryName = "BallastTorchLibrary";

}  // namespace ballast
