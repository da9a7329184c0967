#include "core/engine/engine.h"

#include <cstdlib>
#include <future>

#include "core/base/log.h"
#include "core/engine/jobs.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/memory/runtime_charge.h"
#include "core/os/process.h"
#include "core/tensor/metered_allocator.h"
#include "core/tensor/warm_up.h"

namespace ballast {
namespace {

ModelDetails DetailsOf(const Model& model) {
  const Plan& plan = model.plan();
  const ModelOptions& options = model.options();
  const KvLayout state = model.state_layout();
  ModelDetails details{
      .listing = {.name = model.name(),
                  .version = model.folder().version,
                  .path = model.folder().path,
                  .state = ModelListing::State::kLoaded,
                  .resident_bytes = model.weights().paged().ResidentBytes()},
      .architecture = plan.model_type,
      .generates = plan.generates(),
      .has_tokenizer = model.tokenizer() != nullptr,
      .dtype = model.weights().dtype(),
      .state_dtype = state.dtype,
      .parameters = model.weights().parameters(),
      .weight_bytes = model.weights().stored_bytes(),
      .layers = std::ssize(plan.blocks),
      .hidden = plan.hidden,
      .vocabulary = plan.vocabulary,
      .context = model.context(),
      .embedding_width = plan.generates() ? 0 : std::ssize(model.pooling().modes) * plan.hidden,
      .state_bytes_per_token =
          plan.generates() ? std::ssize(plan.blocks) * state.block_bytes() / kBlockTokens : 0,
      .offload = options.offload,
      .pinned = options.pinned,
      .resident = options.resident};
  if (options.idle_timeout)
    details.idle_timeout_seconds = std::chrono::duration<double>(*options.idle_timeout).count();
  return details;
}

class BlockingCaller final : public Caller {
 public:
  void Finish(std::optional<Error> error) override { outcome_.set_value(std::move(error)); }

  void Await() {
    if (const std::optional<Error> error = outcome_.get_future().get()) throw Error(*error);
  }

 private:
  std::promise<std::optional<Error>> outcome_;
};

}  // namespace

struct Engine::Parts {
  explicit Parts(EngineOptions options)
      : threads(options.threads),
        aten_for_bf16(options.matmul == MatmulBackend::kAten ||
                      (options.matmul == MatmulBackend::kAuto && HasNativeBf16())),
        pager(memory, options.page_cache),
        registry(std::move(options.model_folders), options.state_folder, memory, pager) {}

  std::optional<Clock::time_point> Upkeep() {
    const std::optional<Clock::time_point> next = registry.CloseIdle(Clock::now());
    if (runtime) runtime->Reconcile();
    return next;
  }

  // Runs `action` on the scheduler's thread.
  void Control(const CallerPtr& caller, std::function<void()> action) {
    scheduler.Submit(MakeControlJob([action = std::move(action)] {
                       action();
                       return Registry::Closing();
                     }),
                     caller);
  }

  void ControlAndWait(std::function<void()> action) {
    const auto caller = std::make_shared<BlockingCaller>();
    Control(caller, std::move(action));
    caller->Await();
  }

  const int threads;
  const bool aten_for_bf16;
  MemoryManager memory{kSaturated};
  Pager pager;
  Registry registry;
  Executor executor{memory, aten_for_bf16};
  JobServices services{memory, registry, executor};
  std::optional<RuntimeCharge> runtime;
  Scheduler scheduler{memory, [this] { return Upkeep(); }};
};

void Engine::PrepareProcess() {
  ConfigureHeap();
  RaiseDescriptorLimit();
  InstallMeteredAllocator();
  // Compute threads spin across the gaps within a step, but not for OpenMP's 200 ms after the last one.
  setenv("KMP_BLOCKTIME", "5", 0);  // NOLINT(concurrency-mt-unsafe)
}

Engine::Engine(EngineOptions options) : parts_(std::make_unique<Parts>(std::move(options))) {}

Engine::~Engine() = default;

int64_t Engine::Calibrate() {
  parts_->ControlAndWait([this] {
    WarmUp(parts_->threads, parts_->aten_for_bf16);
    parts_->runtime.emplace(parts_->memory, ResidentBytes);
    Log(LogLevel::kInfo, "computing on {} threads with {}{}; the runtime is charged {}", ComputeThreads(),
        AvailableInstructionSets()[0], parts_->aten_for_bf16 ? ", and ATen for bf16 prompts" : "",
        FormatBytes(parts_->runtime->bytes()));
  });
  return std::max(parts_->memory.Snapshot().committed_total() + kLeastWorkingBytes, PeakResidentBytes());
}

void Engine::SetBudget(int64_t bytes) { parts_->memory.SetBudget(bytes); }

void Engine::Generate(GenerateRequest request, const CallerPtr& caller,
                      std::function<void(GeneratedPiece)> send) {
  parts_->scheduler.Submit(MakeGenerateJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::Embed(EmbedRequest request, const CallerPtr& caller, std::function<void(Embeddings)> send) {
  parts_->scheduler.Submit(MakeEmbedJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::List(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send) {
  parts_->Control(caller, [this, send = std::move(send)] { send(parts_->registry.List()); });
}

void Engine::Show(ModelRef model, const CallerPtr& caller, std::function<void(ModelDetails)> send) {
  parts_->Control(caller, [this, model = std::move(model), send = std::move(send)] {
    send(DetailsOf(*AcquireVersion(parts_->registry, model)));
  });
}

void Engine::Load(std::string name, Path path, Settings options, const CallerPtr& caller,
                  std::function<void(ModelDetails)> send) {
  parts_->Control(caller,
                  [this, name = std::move(name), path = std::move(path), options = std::move(options),
                   send = std::move(send)] { send(DetailsOf(*parts_->registry.Load(name, path, options))); });
}

void Engine::Unload(std::string name, const CallerPtr& caller) {
  parts_->scheduler.Submit(
      MakeControlJob([this, name = std::move(name)] { return parts_->registry.Unload(name); }), caller);
}

void Engine::Evict(std::string name, const CallerPtr& caller) {
  parts_->scheduler.Submit(
      MakeControlJob([this, name = std::move(name)] { return parts_->registry.Evict(name); }), caller);
}

void Engine::Preload(const std::string& name) {
  parts_->ControlAndWait([&] { parts_->registry.Reload(name)->weights().paged().LoadShare(); });
}

MemoryReport Engine::Report() const {
  return {parts_->memory.SnapshotAll(), parts_->pager.Report(), ResidentBytes(), PeakResidentBytes()};
}

bool Engine::HasSeen(std::string_view model) const { return parts_->registry.HasSeen(model); }

MemoryManager& Engine::memory() { return parts_->memory; }

void Engine::Wake() { parts_->scheduler.Wake(); }

void Engine::Stop() { parts_->scheduler.Stop(); }

}  // namespace ballast
