#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "core/loader/torch_library.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// Makes the settings that LibTorch's libraries read as they load, and notes which version of the shared
// library lies beside the program. Call it before any thread starts.
void PrepareForTorch();

// Throws kFailedPrecondition, saying how to get it, if the shared library is missing, is from another build
// or has been replaced. Call it before asking for the library's memory, since a larger budget would not help
// then.
void RequireTorch();

// Loads the shared library, unless it is loaded, and charges nothing: that is for the start, before the
// runtime is measured. It is never unloaded. Throws kFailedPrecondition if it cannot be loaded.
TorchLibrary& LoadTorch();

// Opens the GPUs that `choice` admits, and loads LibTorch only if the machine has one. If there is none to
// use, the log says why with `auto`, and a kind or a number throws kFailedPrecondition.
std::vector<std::unique_ptr<Accelerator>> OpenGpus(const DeviceChoice& choice);

// Has MKL free the buffers that it keeps, if it is loaded.
void TrimTorch();

// Loads LibTorch into a running daemon when a program or tuning first needs it, under a reservation for the
// most that it can take. What it does take stays charged for good. The scheduler's thread uses it, while the
// CPU is idle; once it is loaded, a worker may make micro-batches.
class TorchLoader final : public TuningLibrary {
 public:
  // `staying_bytes` is what the models that are never closed for room hold on the host.
  // `on_cpu` runs an action on the CPU's worker, whose team LibTorch shares, and waits.
  using Runner = std::function<void(const std::function<void()>&)>;
  TorchLoader(MemoryManager& memory, int threads, std::function<int64_t()> staying_bytes, Runner on_cpu)
      : memory_(memory),
        threads_(threads),
        staying_bytes_(std::move(staying_bytes)),
        on_cpu_(std::move(on_cpu)) {}

  // For a daemon with a GPU, in place of Load(): the runtime is yet to be measured, and will include it. Call
  // it on the CPU's worker.
  void LoadBeforeMeasuring();

  // A Model::Binder. Throws kResourceExhausted, with a budget that would do, if LibTorch and the program can
  // never fit together, and kNoRoom if they do not fit now.
  std::unique_ptr<Runnable> Bind(const ModelDescription& description, WeightStore& weights);

  int64_t bytes_to_load() const override;
  bool loaded() const override { return library_ != nullptr; }
  void Load() override;
  std::unique_ptr<MicroBatch> MakeMicroBatch(const MicroBatch::Setup& setup,
                                             const MicroBatch::Samples& samples) override;

 private:
  void RequireRoom(const ModelDescription& description, const WeightStore& weights) const;

  MemoryManager& memory_;
  const int threads_;
  const std::function<int64_t()> staying_bytes_;
  const Runner on_cpu_;
  Reservation reservation_;
  TorchLibrary* library_ = nullptr;
};

}  // namespace ballast
