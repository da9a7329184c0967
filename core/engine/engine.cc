#include "core/engine/engine.h"

#include <algorithm>
#include <cstdlib>
#include <future>
#include <mutex>
#include <utility>

#include "core/base/log.h"
#include "core/engine/control_jobs.h"
#include "core/engine/housekeeping.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/os/process.h"
#include "core/schedule/scheduler.h"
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
          plan.generates() && !plan.recurrent() ? model.state_shape().block_bytes() / kBlockTokens : 0,
      .state_bytes_per_sequence = plan.recurrent() ? model.state_shape().block_bytes() : 0,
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
  explicit Parts(EngineOptions given) : options(std::move(given)) {
    memory.SetBudget(options.disk, kDisk);  // Only now, so that a lower quota loses no conversation.
    scheduler.Execute([this] {
      for (Reclaimer* reclaimer : std::initializer_list<Reclaimer*>{&registry, &cache, &states, &pool}) {
        memory.AddReclaimer(*reclaimer, MemoryManager::Holding::kCommitted);
      }
    });
  }

  // Drops what a name has in the caches, except what the `weights` given computed.
  void Forget(const Digest& name, const std::optional<Digest>& weights) {
    cache.DropModel(name, weights);
    states.DropModel(name, weights);
  }

  void Act(const CallerPtr& caller, std::function<void()> action) {
    scheduler.Submit(MakeActionJob(std::move(action)), caller);
  }

  const EngineOptions options;
  const bool aten_for_bf16 =
      options.matmul == MatmulBackend::kAten || (options.matmul == MatmulBackend::kAuto && HasNativeBf16());
  MemoryManager memory{{{"cpu", kSaturated}, {"disk", kSaturated}}};
  Pager pager{memory, options.page_cache};
  // It locks the state folder, so it comes before all else that uses that.
  Registry registry{
      options.model_folders,
      options.state_folder,
      memory,
      pager,
      {.wake = [this] { scheduler.Wake(); },
       .opened = [this](const Model& model) { Forget(model.identity().name, model.identity().weights); }}};
  SpillFolder spills{options.state_folder / "spill", memory};
  ActivationCache cache{memory};
  StateCache states{memory, spills, cache};
  StatePool pool{memory, spills};
  Conversations conversations{options.state_folder / "conversations", options.conversation_lifetime, memory,
                              states, [this] { scheduler.Wake(); }};
  Executor executor{memory, aten_for_bf16};
  Batcher batcher{memory, executor, spills, [this] { return scheduler.stopping(); }};
  JobServices services{memory, registry, executor, batcher, pool, cache, states, conversations};
  Housekeeping housekeeping{services, options};
  BudgetFollower follower;

  mutable std::mutex baseline_mutex;
  MemoryReport baseline;  // When the counters were last reset.

  Scheduler scheduler{memory,
                      {.step = [this](std::span<Job* const> jobs) { return batcher.Step(jobs); },
                       .upkeep = [this] { return housekeeping.Run(); },
                       .loading = [this] { return registry.loading(); }}};
};

void Engine::PrepareProcess() {
  ConfigureHeap();
  RaiseDescriptorLimit();
  InstallMeteredAllocator();
  // Compute threads spin across the gaps within a step, but not for OpenMP's 200 ms after the last one.
  setenv("KMP_BLOCKTIME", "5", 0);  // NOLINT(concurrency-mt-unsafe)
}

Engine::Engine(EngineOptions options) : parts_(std::make_unique<Parts>(std::move(options))) {}

Engine::~Engine() { Stop(); }

int64_t Engine::Calibrate(BudgetFollower follower, int64_t sized_for) {
  int64_t least = 0;
  parts_->scheduler.Execute([&] {
    WarmUp(parts_->options.threads, parts_->aten_for_bf16);
    const int64_t runtime = parts_->housekeeping.MeasureRuntime();
    Log(LogLevel::kInfo, "computing on {} threads with {}{}; the runtime is charged {}", ComputeThreads(),
        AvailableInstructionSets()[0], parts_->aten_for_bf16 ? ", and ATen for bf16 prompts" : "",
        FormatBytes(runtime));
    parts_->follower = std::move(follower);
    least = parts_->housekeeping.LeastBudget(parts_->follower, sized_for);
  });
  return std::max(least, PeakResidentBytes());
}

void Engine::Start(int64_t budget) {
  parts_->scheduler.Execute([&] { parts_->housekeeping.SetBudget(budget); });
}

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
  parts_->Act(caller, [this, send = std::move(send)] { send(parts_->registry.List()); });
}

void Engine::Show(ModelRef model, const CallerPtr& caller, std::function<void(ModelDetails)> send) {
  parts_->scheduler.Submit(MakeOpenJob(
                               [this, model = std::move(model)](Registry::Pending& pending) {
                                 return AcquireVersion(parts_->registry, model, pending);
                               },
                               [send = std::move(send)](Model& open) { send(DetailsOf(open)); }),
                           caller);
}

void Engine::Load(std::string name, Path path, Settings options, const CallerPtr& caller,
                  std::function<void(ModelDetails)> send) {
  auto load = [this, name = std::move(name), path = std::move(path), options = std::move(options)](
                  Registry::Pending& pending) { return parts_->registry.Load(name, path, options, pending); };
  parts_->scheduler.Submit(
      MakeOpenJob(std::move(load), [send = std::move(send)](Model& open) { send(DetailsOf(open)); }), caller);
}

void Engine::Unload(const std::string& name, const CallerPtr& caller) {
  parts_->scheduler.Submit(
      MakeCloseJob([this, name] { return parts_->registry.Unload(name); },
                   [this, name] { parts_->Forget(CacheOwner::NameOf(name), std::nullopt); }),
      caller);
}

void Engine::Evict(const std::string& name, const CallerPtr& caller) {
  parts_->scheduler.Submit(MakeCloseJob([this, name] { return parts_->registry.Evict(name); }, [] {}),
                           caller);
}

void Engine::Preload(const std::string& name) {
  const auto caller = std::make_shared<BlockingCaller>();
  parts_->scheduler.Submit(
      MakeOpenJob(
          [&](Registry::Pending& pending) { return parts_->registry.Load(name, {}, std::nullopt, pending); },
          [](Model& model) { model.weights().paged().LoadShare(); }),
      caller);
  caller->Await();
}

void Engine::ListConversations(std::string model, const CallerPtr& caller,
                               std::function<void(std::vector<ConversationListing>)> send) {
  parts_->Act(caller, [this, model = std::move(model), send = std::move(send), &asker = *caller] {
    const int64_t bytes = kReplyCopies * kKiB * parts_->conversations.Count(model);
    asker.HoldReply(
        std::make_shared<Reservation>(parts_->memory.Reserve(Purpose::kRequests, Tenure::kRequest, bytes)));
    send(parts_->conversations.List(model));
  });
}

void Engine::DeleteConversation(ConversationName name, const CallerPtr& caller) {
  parts_->scheduler.Submit(MakeDeleteJob(parts_->conversations, std::move(name)), caller);
}

void Engine::Trim(bool aggressive, const CallerPtr& caller, std::function<void(int64_t)> send) {
  parts_->Act(caller, [this, aggressive, send = std::move(send)] {
    const int64_t before = ResidentBytes();
    parts_->housekeeping.CleanUp(aggressive, GcReason::kManual);
    send(std::max<int64_t>(before - ResidentBytes(), 0));
  });
}

void Engine::SetBudget(int64_t bytes, const CallerPtr& caller) {
  Parts& parts = *parts_;
  const auto set = [&parts, bytes] {
    const int64_t before = parts.memory.Snapshot().budget.bytes;
    if (bytes == before) return;
    if (const int64_t least = parts.housekeeping.LeastBudget(parts.follower, before); bytes < least) {
      Fail(ErrorCode::kResourceExhausted,
           "a budget of {} is under the floor for the runtime, the pinned models and one request; use {}MiB "
           "or more",
           FormatBytes(bytes), CeilDiv(least, kMiB));
    }
    parts.memory.SetBudget(std::max(before, bytes));
    parts.follower.follow(bytes);
    parts.housekeeping.SetBudget(bytes);
    Log(LogLevel::kInfo, "the budget is now {}", FormatBytes(bytes));
  };
  const auto reached = [&parts] {
    parts.memory.Shed();
    const DeviceMemory memory = parts.memory.Snapshot();
    return memory.ledger.total().used() <= memory.budget.bytes &&
           memory.committed_total() <= memory.budget.bytes;
  };
  parts.scheduler.Submit(MakeActionJob(set, reached), caller);
}

void Engine::SetGcThreshold(std::optional<int64_t> bytes, const CallerPtr& caller) {
  parts_->Act(caller, [this, bytes] {
    if (bytes && *bytes < 0) FailArgument("the GC threshold is {}, but it must be 0 or more", *bytes);
    parts_->housekeeping.SetGcThreshold(bytes);
  });
}

MemoryReport Engine::Totals() const {
  const Parts& parts = *parts_;
  MemoryReport report{.devices = parts.memory.SnapshotAll(),
                      .models = parts.pager.Report(),
                      .caches = {parts.cache.stats(CacheKind::kPrefix), parts.cache.stats(CacheKind::kResult),
                                 parts.states.stats()},
                      .conversations = parts.conversations.size(),
                      .steps = parts.batcher.steps(),
                      .batched_jobs = parts.batcher.batched_jobs(),
                      .preemptions = parts.pool.preemptions(),
                      .resident_bytes = ResidentBytes(),
                      .peak_resident_bytes = PeakResidentBytes()};
  parts.housekeeping.AddToReport(report);
  return report;
}

MemoryReport Engine::Report() const {
  const std::scoped_lock lock(parts_->baseline_mutex);
  return Totals().Since(parts_->baseline);
}

void Engine::ResetCounters() {
  const std::scoped_lock lock(parts_->baseline_mutex);
  parts_->memory.ResetPeaks();
  parts_->baseline = Totals();
}

bool Engine::HasSeen(std::string_view model) const { return parts_->registry.HasSeen(model); }
MemoryManager& Engine::memory() { return parts_->memory; }
void Engine::Wake() { parts_->scheduler.Wake(); }

void Engine::Stop() {
  parts_->scheduler.Stop();
  parts_->registry.Stop();
  parts_->conversations.Stop();
}

}  // namespace ballast
