#include "core/engine/engine_parts.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/estimate/model_needs.h"
#include "core/kernels/instruction_sets.h"
#include "core/memory/allowances.h"
#include "core/memory/heap/heap_meter.h"
#include "core/memory/heap/team.h"
#include "core/os/process.h"
#include "core/tasks/control_jobs.h"

namespace ballast {

std::vector<DeviceBudget> BudgetsFor(const std::vector<std::unique_ptr<Accelerator>>& gpus,
                                     const Path& state_folder) {
  std::vector<DeviceBudget> budgets = {{"cpu", kSaturated}, {"disk", kSaturated, IsInMemory(state_folder)}};
  for (const auto& gpu : gpus) budgets.push_back({gpu->traits().name, kSaturated});
  return budgets;
}

CpuSetup CpuSetupFor(const EngineOptions& options) {
  return {options.threads, options.bf16.value_or(BestBf16Products())};
}

HousekeepingOptions HousekeepingOptionsFor(const EngineOptions& options, std::function<bool(DeviceId)> idle) {
  return {.disk = options.disk,
          .activation_cache = options.activation_cache,
          .state_cache = options.state_cache,
          .gc_threshold = options.gc_threshold,
          .pressure_threshold = options.pressure_threshold,
          .system_root = options.system_root,
          .resident_bytes = options.resident_bytes,
          .least_runtime_bytes = ExpectedRuntimeBytes(options.threads, /*gpu=*/false),
          .trim_libraries = TrimTorch,
          .idle = std::move(idle)};
}

std::vector<Path> ModelRoots(const EngineOptions& options) {
  std::vector<Path> roots = options.model_folders;
  roots.push_back(TuningFolder::AdaptersIn(options.state_folder));
  return roots;
}

Backends MakeBackends(MemoryManager& memory, const Gpus& gpus, const EngineOptions& options) {
  Backends backends;
  backends[kHost] = std::make_unique<CpuBackend>(memory, CpuSetupFor(options));
  for (const auto& gpu : gpus.all())
    backends[gpu->device->id()] =
        LoadTorch().MakeGpuBackend(memory, *gpu, {options.tf32, options.gpu_kernels});
  return backends;
}

Engine::Parts::Parts(EngineOptions given) : options(std::move(given)) {
  memory.SetBudget(options.disk, kDisk);  // Only now, so that a lower quota loses no conversation.
  scheduler.Execute([this] {
    for (Reclaimer* reclaimer :
         std::initializer_list<Reclaimer*>{&states, &registry.derived_files(), &registry})
      memory.AddReclaimer(*reclaimer, MemoryManager::Holding::kCommitted, kDisk);
    memory.Shed(kDisk);
    for (const auto& [device, backend] : backends) {
      for (Reclaimer* reclaimer : std::initializer_list<Reclaimer*>{&registry, &cache, &states, &pool})
        memory.AddReclaimer(*reclaimer, MemoryManager::Holding::kCommitted, device);
    }
  });
}

void Engine::Parts::Forget(const Digest& name, const std::optional<Digest>& weights) {
  cache.DropModel(name, weights);
  states.DropModel(name, weights);
  grammars.DropModel(name, weights);
}

void Engine::Parts::WarmUp() {
  if (!HeapIsMetered())
    Log(LogLevel::kWarning,
        "this build is sanitized, so what operators allocate beside tensors is not metered");
  if (!gpus.all().empty()) scheduler.RunOnWorker(kHost, [this] { torch.LoadBeforeMeasuring(); });
  for (const auto& [device, backend] : backends) {
    scheduler.RunOnWorker(device, [&backend] {
      // The compute threads start here, and LibTorch's operators will allocate on them.
      const Recruitment recruitment;
      backend->WarmUp();
    });
  }
  scheduler.StartWorkClock();
}

void Engine::Parts::StartGpu(const DeviceTraits& gpu) {
  const int64_t runtime = housekeeping.MeasureRuntime(gpu.id);
  const int64_t budget = std::min(ParseBytes(options.vram, gpu.capacity), gpu.capacity);
  if (const int64_t least = housekeeping.Floor(gpu.id); budget < least) {
    Fail(ErrorCode::kResourceExhausted,
         "a budget of {} on {} is under the floor measured here, for the context, the weight window and "
         "one request; use --vram {}MiB or more, or --device cpu",
         FormatBytes(budget), gpu.name, CeilDiv(least + Allowances::kFloorNoise, kMiB));
  }
  housekeeping.SetGpuBudget(budget, gpu.id);
  Log(LogLevel::kInfo, "using {} ({}, {}) with a budget of {}; the runtime is charged {} there", gpu.name,
      gpu.product, FormatBytes(gpu.capacity), FormatBytes(budget), FormatBytes(runtime));
}

Deployment Engine::Parts::DeploymentOf(const ModelDescription& description, int64_t torch_bytes) {
  const DeviceMemory host = memory.Snapshot();
  const CpuSetup cpu = CpuSetupFor(options);
  Deployment deployment{
      .threads = cpu.threads,
      .bf16 = cpu.bf16,
      .runtime_bytes = host.ledger.of(Purpose::kRuntime).used() - Allowances(host.budget.bytes).headroom,
      .torch_bytes = torch_bytes,
      .memory = host.budget.bytes,
      .disk = spills.on_disk() ? options.disk : 0};
  if (const std::shared_ptr<Gpu> gpu = gpus.Place(description.options.device, 0)) {
    const DeviceMemory on_gpu = memory.Snapshot(gpu->device->id());
    deployment.vram = on_gpu.budget.bytes;
    deployment.gpu_runtime_bytes = on_gpu.committed_for(Lifetime::kStanding);
  }
  return deployment;
}

bool Engine::Parts::Loading() const {
  return registry.loading() || preparers.busy() || grammars.busy() || inspector.taken;
}

void Engine::Parts::Act(const CallerPtr& caller, std::function<void()> action) {
  scheduler.Submit(MakeActionJob(std::move(action)), caller);
}

}  // namespace ballast
