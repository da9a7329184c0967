// The one way into the shared library.

#include <ATen/Parallel.h>

#include "core/loader/torch_library.h"
#include "core/memory/heap/team.h"
#include "core/memory/runtime_charge.h"
#include "core/torch/gpu/aten_accelerator.h"
#include "core/torch/gpu/gpu_backend.h"
#include "core/torch/gpu/gpu_warm_up.h"
#include "core/torch/library_buffers.h"
#include "core/torch/metered_allocator.h"
#include "core/torch/program/interpreter.h"
#include "core/torch/tune/aten_micro_batch.h"

namespace ballast {
namespace {

class LoadedTorch final : public TorchLibrary {
 public:
  LoadedTorch() { InstallMeteredAllocator(); }

  void JoinTeam(int threads) override {
    const Recruitment recruitment;
    at::set_num_threads(threads);  // Else its first operator would reset the team to its own default.
  }

  void Trim() override { FreeLibraryCaches(); }

  std::unique_ptr<Runnable> Bind(const ModelDescription& description, WeightStore& weights,
                                 MemoryManager& memory) override {
    if (description.program() != nullptr) return BindExported(*description.program(), weights);
    const Reservation code =
        MakeRoomForCode(memory, description.weight_bytes + description.script()->code_bytes);
    return LoadScript(*description.script(), memory);
  }

  std::unique_ptr<MicroBatch> MakeMicroBatch(const MicroBatch::Setup& setup,
                                             const MicroBatch::Samples& samples) override {
    return std::make_unique<AtenMicroBatch>(setup, samples);
  }

  OpenedGpus OpenGpus(const DeviceChoice& choice) override { return OpenAccelerators(choice); }

  std::unique_ptr<Backend> MakeGpuBackend(MemoryManager& memory, Gpu& gpu, const GpuSetup& setup) override {
    ConfigureGpuKernels(setup.tf32);
    return std::make_unique<GpuBackend>(memory, gpu, setup);
  }
};

}  // namespace

extern "C" TorchLibrary* BallastTorchLibrary() {
  static LoadedTorch library;
  return &library;
}

}  // namespace ballast
