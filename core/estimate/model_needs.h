#pragma once

#include <cstdint>
#include <utility>

#include "core/catalog/model_description.h"
#include "core/estimate/expert_sums.h"
#include "core/estimate/tuning_room.h"
#include "core/estimate/workload.h"
#include "core/memory/allowances.h"
#include "core/nn/step_size.h"

namespace ballast {

// What a daemon that has served some requests holds as `runtime`, beside its headroom. A test holds it
// against the kernel's figure.
int64_t ExpectedRuntimeBytes(int threads, bool gpu);
// The context, its libraries, headroom and the weight window.
inline constexpr int64_t kExpectedGpuRuntimeBytes = int64_t{900} << 20;

// Where a model's bytes are while it runs at given budgets.
struct Placement {
  bool runs = false;
  int64_t weights_on_gpu = 0;
  int64_t weights_in_ram = 0;
  int64_t weights_from_disk = 0;  // In every step, or for experts when they are chosen.
  int64_t state_on_gpu = 0;
  int64_t state_in_ram = 0;
  int64_t state_on_disk = 0;
  // Of a mixture, on the device that it computes on.
  double resident_expert_share = 0;
  int64_t streamed_dense_bytes = 0;
};

// The smallest budgets at which a model is tuned, and is tuned with its weights resident.
struct TuningBudgets {
  int64_t least = 0;
  int64_t resident = 0;
  int64_t least_vram = 0;
  int64_t resident_vram = 0;
};

// What a daemon that serves one model takes for one workload: the sum of what the scheduler would reserve. A
// generator's batch is that many requests at once; an encoder's or a program's is one request.
class ModelNeeds {
 public:
  // Throws kInvalidArgument for a workload that the model does not take.
  ModelNeeds(const ModelDescription& model, const Workload& workload, const Deployment& daemon);
  // For a model that is open, whose description has dropped its checkpoint.
  ModelNeeds(const ModelDescription& model, const WeightLayout& layout, const Workload& workload,
             const Deployment& daemon);

  // The smallest --memory at which it runs, and at which nothing streams or spills.
  int64_t LeastBudget() const;
  int64_t ResidentBudget() const;
  // The same of --vram.
  int64_t LeastVram() const { return HeldOnGpu() + staying_ + std::max(gpu_least_step_, kLeastWorkingBytes); }
  int64_t ResidentVram() const { return std::max(LeastVram(), HeldOnGpu() + paged + gpu_step_ + state); }
  // What is charged as `runtime` at that budget, while the model runs.
  int64_t Runtime(int64_t budget) const;
  // The smallest budget of a mixture's own device at which its dense weights, and that share of its experts,
  // stay while it generates.
  int64_t BudgetForExperts(double share) const;
  Placement Place(int64_t memory, int64_t vram) const;
  // With the workload as a batch of samples.
  TuningBudgets Tuning(const TuningShape& shape) const;

  int64_t batch = 1;
  int64_t length = 0;
  int64_t activations = 0;  // Of its largest step.
  int64_t state = 0;
  int64_t paged = 0;  // The weights that every step reads, as whole pages on the host, and all experts.
  const ExpertSums experts;
  int64_t request_bytes = 0;
  SymbolValues symbols;  // A program's.

 private:
  bool on_gpu() const { return daemon_.vram > 0; }
  // While the model is open. Experts that are not kept pass through a buffer of one slice.
  int64_t HeldOnGpu() const {
    return daemon_.gpu_runtime_bytes + copied_ + model_.as_network().expert_sizes.largest_slice;
  }
  int64_t DenseBytes() const { return paged - experts.slot_bytes; }
  StateLayout Layout() const;
  void AddWeights(const WeightLayout& layout);
  // On the host and on the GPU.
  std::pair<int64_t, int64_t> StepBytes(const StepSize& size) const;
  void AddSteps(const StepSize& least, const StepSize& most);
  void AddGeneration();
  void AddGrammar();
  void AddEmbedding();
  void AddProgram(const Workload& workload);
  int64_t Standing(int64_t budget) const;
  // The smallest --memory at which that many bytes of weights stay beside such a step.
  int64_t BudgetToKeep(int64_t weights, int64_t step) const;
  // State that only the activation cache holds, at that budget.
  int64_t Cached(int64_t budget) const;

  const ModelDescription& model_;
  const Deployment daemon_;
  int64_t copied_ = 0;
  int64_t staying_ = 0;
  int64_t held_ = 0;     // While it is open.
  int64_t opening_ = 0;  // Beside that, until it is.
  int64_t step_ = 0;     // On the host.
  int64_t least_step_ = 0;
  int64_t roomy_step_ = 0;    // A mixture's prompt takes longer steps if it can.
  int64_t settled_step_ = 0;  // What weights that stay must leave free. A mixture's return after its prompt.
  int64_t gpu_step_ = 0;
  int64_t gpu_least_step_ = 0;
  int64_t pinned_in_step_ = 0;  // The part of a step that is weights.
  int64_t requests_ = 1;
  int64_t own_ = 0;  // For each request.
};

}  // namespace ballast
