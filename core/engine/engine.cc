#include "core/engine/engine.h"

#include <algorithm>
#include <cstdlib>
#include <future>
#include <mutex>
#include <utility>

#include "core/base/log.h"
#include "core/catalog/template_option.h"
#include "core/engine/engine_parts.h"
#include "core/loader/torch_loader.h"
#include "core/os/process.h"
#include "core/tasks/control_jobs.h"
#include "core/tasks/embed/embed_job.h"
#include "core/tasks/embed/span_job.h"
#include "core/tasks/errand_job.h"
#include "core/tasks/generate/generate_job.h"
#include "core/tasks/model_details.h"
#include "core/tasks/program/infer_job.h"
#include "core/tasks/request_checks.h"
#include "core/tasks/tune/tune_job.h"

namespace ballast {
namespace {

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

void Engine::PrepareProcess() {
  ConfigureHeap();
  RaiseDescriptorLimit();
  PrepareForTorch();
  // Compute threads spin across the gaps within a step, but not for OpenMP's 200 ms after the last one.
  setenv("KMP_BLOCKTIME", "5", 0);  // NOLINT(concurrency-mt-unsafe)
}

Engine::Engine(EngineOptions options) : parts_(std::make_unique<Parts>(std::move(options))) {}

Engine::~Engine() { Stop(); }

int64_t Engine::Calibrate(AdmissionRoom admission, int64_t sized_for) {
  int64_t least = 0;
  parts_->scheduler.Execute([&] {
    parts_->housekeeping.SetAdmission(std::move(admission), sized_for);
    parts_->WarmUp();
    for (const auto& gpu : parts_->gpus.all()) parts_->StartGpu(gpu->device->traits());
    Log(LogLevel::kInfo, "the runtime is charged {}",
        FormatBytes(parts_->housekeeping.MeasureRuntime(kHost)));
    least = parts_->housekeeping.LeastBudget(kHost);
  });
  return std::max(least, PeakResidentBytes() - (ResidentBytes() - parts_->options.resident_bytes()));
}

void Engine::Start(const BudgetRule& rule) {
  parts_->scheduler.Execute([&] { parts_->housekeeping.SetHostBudget(rule); });
  if (parts_->spills.on_disk()) return;
  Log(LogLevel::kWarning,
      "{} is in memory, so no state is spilled there, and its files count against the budget",
      parts_->options.state_folder.native());
}

std::chrono::nanoseconds Engine::WorkTime() const { return parts_->scheduler.WorkTime(); }

std::optional<std::string> Engine::LostGpu() const {
  for (const auto& gpu : parts_->gpus.all()) {
    if (std::optional<std::string> loss = gpu->lost()) return loss;
  }
  return std::nullopt;
}

void Engine::Generate(GenerateRequest request, const CallerPtr& caller,
                      std::function<void(GeneratedPiece)> send) {
  caller->trace().SetKind(RequestTrace::Kind::kGenerate);
  parts_->scheduler.Submit(MakeGenerateJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::Embed(EmbedRequest request, const CallerPtr& caller, std::function<void(Embeddings)> send) {
  caller->trace().SetKind(RequestTrace::Kind::kEmbed);
  parts_->scheduler.Submit(MakeEmbedJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::FindSpans(SpanRequest request, const CallerPtr& caller, std::function<void(FoundSpans)> send) {
  caller->trace().SetKind(RequestTrace::Kind::kEmbed);
  parts_->scheduler.Submit(MakeSpanJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::Infer(InferRequest request, const CallerPtr& caller, std::function<void(Inference)> send) {
  caller->trace().SetKind(RequestTrace::Kind::kProgram);
  parts_->scheduler.Submit(MakeInferJob(parts_->services, std::move(request), *caller, std::move(send)),
                           caller);
}

void Engine::UploadTuningData(std::string output, int64_t offset, std::string bytes,
                              const CallerPtr& caller) {
  auto plan = [&folder = parts_->tuning.folder, output = std::move(output), offset,
               bytes = std::move(bytes)]() mutable {
    const auto upload = std::make_shared<TuningFolder::Upload>(folder, output, offset, std::move(bytes));
    return [upload] { upload->Write(); };
  };
  parts_->scheduler.Submit(MakeErrandJob(parts_->tuning.data_thread, std::move(plan)), caller);
}

void Engine::Tune(TuneRequest request, const CallerPtr& caller, std::function<void(TuneProgress)> send) {
  caller->trace().SetKind(RequestTrace::Kind::kTune);
  RequireTorch();
  parts_->scheduler.Submit(MakeTuneJob(parts_->services, parts_->tuning, parts_->torch, std::move(request),
                                       *caller, std::move(send)),
                           caller);
}

void Engine::EndTuning() {
  parts_->tuning.ended = true;
  Wake();
}

void Engine::Inspect(std::string name, Settings options, const CallerPtr& caller,
                     std::function<void(const ModelDescription&, const Deployment&)> send) {
  auto plan = [&parts = *parts_, name = std::move(name), options = std::move(options),
               send = std::move(send)] {
    return [&, catalog = parts.registry.Catalog(), torch_bytes = parts.torch.bytes_to_load()] {
      const ModelDescription description = catalog.Inspect(name, options, parts.memory);
      send(description, parts.DeploymentOf(description, torch_bytes));
    };
  };
  parts_->scheduler.Submit(MakeErrandJob(parts_->inspector, std::move(plan)), caller);
}

void Engine::List(bool with_layers, const CallerPtr& caller,
                  std::function<void(std::vector<ModelListing>)> send) {
  auto plan = [this, with_layers, send = std::move(send)] {
    return [&send, view = parts_->registry.View(with_layers)] { send(view.List()); };
  };
  parts_->scheduler.Submit(MakeErrandJob(parts_->lister, std::move(plan)), caller);
}

void Engine::ListOpen(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send) {
  auto plan = [this, send = std::move(send)] {
    std::vector<ModelListing> open;
    RegistryView view = parts_->registry.View(true);
    for (auto& [name, listing] : view.known) {
      listing.name = name;
      if (listing.state == ModelListing::State::kLoaded || listing.converted)
        open.push_back(std::move(listing));
    }
    return [&send, open = std::move(open)] { send(open); };
  };
  parts_->scheduler.Submit(MakeErrandJob(parts_->lister, std::move(plan)), caller);
}

void Engine::Index(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send) {
  auto plan = [this, send = std::move(send),
               survey = std::shared_future<ModelSurvey::Problems>()]() mutable -> std::function<void()> {
    if (!survey.valid()) survey = parts_->registry.Survey();
    if (!IsReady(survey)) return nullptr;
    return
        [&send, &problems = survey.get(), view = parts_->registry.View(false)] { send(view.List(problems)); };
  };
  parts_->scheduler.Submit(MakeErrandJob(parts_->lister, std::move(plan)), caller);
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
  auto load = [this, name = std::move(name), path = std::move(path),
               options = std::move(options)](Registry::Pending& pending) {
    if (!pending) {
      std::vector<Path> roots = ModelRoots(parts_->options);
      std::ranges::copy(parts_->options.load_folders, std::back_inserter(roots));
      if (!path.empty()) CheckLoadPath(path, roots);
      if (const std::optional<Path> file = OuterTemplateFile(options)) CheckLoadPath(*file, roots);
    }
    return parts_->registry.Load(name, path, options, pending);
  };
  parts_->scheduler.Submit(
      MakeOpenJob(std::move(load), [send = std::move(send)](Model& open) { send(DetailsOf(open)); }), caller);
}

void Engine::Unload(const std::string& name, const CallerPtr& caller) {
  parts_->scheduler.Submit(MakeCloseJob([this, name] { return parts_->registry.Unload(name); },
                                        [this, name] {
                                          parts_->Forget(CacheOwner::NameOf(parts_->registry.OwnName(name)),
                                                         std::nullopt);
                                          parts_->gpus.Trim();
                                        }),
                           caller);
}

void Engine::Evict(const std::string& name, const CallerPtr& caller) {
  parts_->scheduler.Submit(MakeCloseJob([this, name] { return parts_->registry.Evict(name); }, [] {}),
                           caller);
}

void Engine::Preload(const std::string& name) {
  const auto caller = std::make_shared<BlockingCaller>();
  // It reads the weights on the scheduler's thread, so not while a step does.
  auto load = [&, model = Lease()](Registry::Pending& pending) mutable {
    if (!model) model = parts_->registry.Load(name, {}, std::nullopt, pending);
    return model && parts_->idle(model->device()) ? model : nullptr;
  };
  parts_->scheduler.Submit(MakeOpenJob(std::move(load), [](Model& model) { model.weights().LoadShare(); }),
                           caller);
  caller->Await();
}

void Engine::ListConversations(std::string model, const CallerPtr& caller,
                               std::function<void(std::vector<ConversationListing>)> send) {
  parts_->Act(caller, [this, model = std::move(model), send = std::move(send), &asker = *caller] {
    const int64_t bytes = parts_->conversations.ListBytes(model, asker.owner());
    asker.HoldReply(
        std::make_shared<Reservation>(parts_->memory.Reserve(Purpose::kRequests, Lifetime::kRequest, bytes)));
    send(parts_->conversations.List(model, asker.owner()));
  });
}

void Engine::DeleteConversation(ConversationName name, const CallerPtr& caller) {
  name.owner = caller->owner();
  parts_->scheduler.Submit(MakeDeleteJob(parts_->conversations, std::move(name)), caller);
}

void Engine::Trim(bool aggressive, const CallerPtr& caller, std::function<void(int64_t)> send) {
  struct Begun {
    int64_t resident_bytes = 0;
    int64_t departures = 0;
  };
  const auto begun = std::make_shared<Begun>();
  const auto trim = [this, aggressive, begun] {
    begun->resident_bytes = ResidentBytes();
    parts_->housekeeping.Trim(aggressive);
    begun->departures = parts_->states.departures();
  };
  const auto trimmed = [this, begun, send = std::move(send)] {
    if (!parts_->states.HaveLeft(begun->departures)) return false;
    send(std::max<int64_t>(begun->resident_bytes - ResidentBytes(), 0));
    return true;
  };
  parts_->scheduler.Submit(MakeActionJob(trim, trimmed), caller);
}

void Engine::SetBudget(std::string device, int64_t bytes, const CallerPtr& caller) {
  Parts& parts = *parts_;
  const auto set = [&parts, device, bytes] {
    const DeviceId id = parts.gpus.IdOf(device);
    const DeviceBudget before = parts.memory.Snapshot(id).budget;
    const int64_t least = std::min(parts.housekeeping.LeastBudget(id), before.bytes);
    if (bytes < least) {
      Fail(ErrorCode::kResourceExhausted,
           "a budget of {} is under the floor for the runtime, the pinned models and one request; use {}MiB "
           "or more",
           FormatBytes(bytes), CeilDiv(least, kMiB));
    }
    if (id == kHost) {
      const BudgetRule rule{.bytes = bytes};
      rule.Check(ReadMemoryCapacity(parts.options.system_root));
      parts.housekeeping.SetHostBudget(rule);
    } else {
      const int64_t capacity = parts.gpus.all()[id - kFirstGpu]->device->traits().capacity;
      if (bytes > capacity)
        FailArgument("a budget of {} is more than the {} that {} has", FormatBytes(bytes),
                     FormatBytes(capacity), before.name);
      parts.housekeeping.SetGpuBudget(bytes, id);
    }
    Log(LogLevel::kInfo, "the budget{} is now {}", id == kHost ? "" : " of " + before.name,
        FormatBytes(bytes));
  };
  const auto reached = [&parts, device = std::move(device)] {
    const DeviceId id = parts.gpus.IdOf(device);
    parts.memory.Shed(id);
    const DeviceMemory memory = parts.memory.Snapshot(id);
    if (std::max(memory.ledger.total().used(), memory.committed_total()) > memory.budget.bytes) return false;
    parts.gpus.Trim();
    return true;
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
                      .steps = parts.lanes.steps(),
                      .batched_jobs = parts.lanes.batched_jobs(),
                      .preemptions = parts.pool.preemptions(),
                      .resident_bytes = ResidentBytes(),
                      .peak_resident_bytes = PeakResidentBytes()};
  for (const auto& gpu : parts.gpus.all()) report.AddPaging(gpu->pager.Report());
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
  EndTuning();
  parts_->scheduler.Stop();
  parts_->preparers.Stop();
  parts_->grammars.Stop();
  for (ErrandThread* thread : {&parts_->lister, &parts_->inspector, &parts_->tuning.data_thread})
    thread->worker.Stop();
  parts_->registry.Stop();
  parts_->conversations.Stop();
  parts_->spills.Stop();
}

}  // namespace ballast
