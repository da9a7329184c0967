#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/cpu/cpu_backend.h"
#include "core/engine/engine.h"
#include "core/housekeeping/housekeeping.h"
#include "core/loader/torch_loader.h"
#include "core/scheduler/scheduler.h"
#include "core/tasks/errand_job.h"
#include "core/tasks/tune/tune_job.h"

namespace ballast {

// Unlimited, until the runtime has been measured.
std::vector<DeviceBudget> BudgetsFor(const std::vector<std::unique_ptr<Accelerator>>& gpus,
                                     const Path& state_folder);
CpuSetup CpuSetupFor(const EngineOptions& options);
HousekeepingOptions HousekeepingOptionsFor(const EngineOptions& options, std::function<bool(DeviceId)> idle);
std::vector<Path> ModelRoots(const EngineOptions& options);
Backends MakeBackends(MemoryManager& memory, const Gpus& gpus, const EngineOptions& options);

// All that an engine is made of, wired together. Each member is made after those that it uses.
struct Engine::Parts {
  explicit Parts(EngineOptions given);

  // Drops what a name has in the caches, except what the `weights` given computed.
  void Forget(const Digest& name, const std::optional<Digest>& weights);
  void WarmUp();
  void StartGpu(const DeviceTraits& gpu);
  // For any thread.
  Deployment DeploymentOf(const ModelDescription& description, int64_t torch_bytes);
  // Whether other threads hold memory that will be free again.
  bool Loading() const;
  void Act(const CallerPtr& caller, std::function<void()> action);

  const EngineOptions options;
  const std::function<void()> wake = [this] { scheduler.Wake(); };
  const std::function<bool(DeviceId)> idle = [this](DeviceId device) { return scheduler.Idle(device); };
  std::vector<std::unique_ptr<Accelerator>> opened =
      (options.open_gpus ? options.open_gpus : OpenGpus)(options.device);
  MemoryManager memory{BudgetsFor(opened, options.state_folder)};
  // Before the pager, so that page-locked copies leave RAM before the weights of models on the CPU.
  Gpus gpus{std::move(opened), memory, options.threads, options.page_cache};
  Pager pager{memory, options.page_cache};
  TorchLoader torch{memory, options.threads, [this] { return registry.StayingBytes(kHost); },
                    [this](const std::function<void()>& action) { scheduler.RunOnWorker(kHost, action); }};
  // It locks the state folder, so it comes before all else that uses that.
  Registry registry{
      ModelRoots(options),
      options.state_folder,
      memory,
      pager,
      gpus,
      {.wake = wake,
       .opened = [this](const Model& model) { Forget(model.identity().name, model.identity().weights); },
       .bind = [this](const ModelDescription& description, WeightStore& weights,
                      MemoryManager& /*memory*/) { return torch.Bind(description, weights); },
       .idle = idle},
      ModelTrust{.torchscript = options.trust_torchscript},
      options.model_settings};
  SpillFolder spills{options.state_folder / "spill", memory, wake};
  ActivationCache cache{memory};
  StateCache states{memory, spills};
  StatePool pool{memory, spills};
  Conversations conversations{options.state_folder / "conversations", options.conversation_lifetime, memory,
                              states, wake};
  Backends backends = MakeBackends(memory, gpus, options);
  ProgramRunner programs{memory, options.threads};
  Lanes lanes{memory, backends, programs};
  WaitingInputs waiting{memory};
  Preparers preparers{wake};
  GrammarCache grammars{memory, registry, wake};
  PagingAdvisor advisor{
      [this](const ModelDescription& description) { return DeploymentOf(description, /*torch_bytes=*/0); },
      [this] {
        return cache.stats(CacheKind::kPrefix).bytes + cache.stats(CacheKind::kResult).bytes +
               states.stats().bytes;
      }};
  JobServices services{memory,        registry, lanes,     pool,     cache,   states,
                       conversations, waiting,  preparers, grammars, advisor, options.drafts_by_default};
  TuningServices tuning{
      {options.state_folder, memory}, CpuSetupFor(options), wake, [this] { return idle(kHost); }};
  ErrandThread lister{wake, "list"};
  ErrandThread inspector{wake, "inspect"};
  Housekeeping housekeeping{services, gpus, HousekeepingOptionsFor(options, idle)};

  mutable std::mutex baseline_mutex;
  MemoryReport baseline;  // When the counters were last reset.

  Scheduler scheduler{
      memory, {.upkeep = [this] { return housekeeping.Run(); }, .loading = [this] { return Loading(); }}};
};

}  // namespace ballast
