#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/engine/engine_options.h"
#include "core/formats/settings_file.h"
#include "core/housekeeping/housekeeping_options.h"
#include "core/housekeeping/memory_report.h"
#include "core/memory/budget_rule.h"
#include "core/os/mapped_file.h"
#include "core/scheduler/caller.h"
#include "core/state/conversation_listing.h"
#include "core/tasks/requests.h"
#include "core/tasks/span_requests.h"
#include "core/tasks/tune/tune_request.h"

namespace ballast {

class ModelDescription;

// Ballast without its transports: validation, defaults, scheduling and memory. Thread-safe.
//
// Call PrepareProcess() first, then construct it, start whatever else lives in the process, and call
// Calibrate() and Start(). Only then send requests.
//
// Requests return at once. Results go to `send`, and then the outcome to the caller's Finish(), on the
// scheduler's thread. The `send` of Inspect(), Index() and the lists of models is called on the thread that
// reads for them.
class Engine {
 public:
  using CallerPtr = std::shared_ptr<Caller>;

  // Sets up the allocators. Call it before any thread starts.
  static void PrepareProcess();

  explicit Engine(EngineOptions options);
  ~Engine();

  // Warms up, measures the runtime, and gives each GPU its budget, or throws kResourceExhausted if that is
  // too small. Returns the smallest budget that the engine can work in on the host. `admission` holds its
  // commitment for the budget `sized_for`.
  int64_t Calibrate(AdmissionRoom admission, int64_t sized_for);
  void Start(const BudgetRule& rule);
  // The processor time that the scheduler and the workers have had. It stands still only if one of them is
  // stuck: an idle scheduler still watches memory.
  std::chrono::nanoseconds WorkTime() const;
  // What has ended a GPU, if an error has that only a new process can clear.
  std::optional<std::string> LostGpu() const;

  void Generate(GenerateRequest request, const CallerPtr& caller, std::function<void(GeneratedPiece)> send);
  void Embed(EmbedRequest request, const CallerPtr& caller, std::function<void(Embeddings)> send);
  void FindSpans(SpanRequest request, const CallerPtr& caller, std::function<void(FoundSpans)> send);

  void Infer(InferRequest request, const CallerPtr& caller, std::function<void(Inference)> send);

  // A piece of the data for the next Tune() of `output`.
  void UploadTuningData(std::string output, int64_t offset, std::string bytes, const CallerPtr& caller);
  void Tune(TuneRequest request, const CallerPtr& caller, std::function<void(TuneProgress)> send);
  // Has those that are running, and any that come later, write a checkpoint and fail.
  void EndTuning();
  // Reads a model's headers without opening it, and says how this daemon is set up.
  void Inspect(std::string name, Settings options, const CallerPtr& caller,
               std::function<void(const ModelDescription&, const Deployment&)> send);
  void List(bool with_layers, const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send);
  // Only those that are open or being converted, with their layers. It reads no folder, so it can be asked
  // often, and gives no versions or paths.
  void ListOpen(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send);

  // List(), with the models that could not be opened marked as failed. It reads the files of those that are
  // not open.
  void Index(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send);
  // Opens the model if it is not open.
  void Show(ModelRef model, const CallerPtr& caller, std::function<void(ModelDetails)> send);

  // With an empty `path` it is where it was before, or in the model folders.
  void Load(std::string name, Path path, Settings options, const CallerPtr& caller,
            std::function<void(ModelDetails)> send);

  // Each finishes once the model's running requests have, and its memory is free.
  void Unload(const std::string& name, const CallerPtr& caller);
  void Evict(const std::string& name, const CallerPtr& caller);

  // Opens a model, even one that was unloaded, and reads as much of it as fits. Blocks, and throws.
  void Preload(const std::string& name);

  // The caller's own: of one model, or of all if that is empty.
  void ListConversations(std::string model, const CallerPtr& caller,
                         std::function<void(std::vector<ConversationListing>)> send);
  void DeleteConversation(ConversationName name, const CallerPtr& caller);

  // Sends how far the resident size fell.
  void Trim(bool aggressive, const CallerPtr& caller, std::function<void(int64_t)> send);
  // Finishes once memory is within the new budget. `device` is cpu or a GPU's name.
  void SetBudget(std::string device, int64_t bytes, const CallerPtr& caller);
  // Nothing to follow the budget, and 0 for never.
  void SetGcThreshold(std::optional<int64_t> bytes, const CallerPtr& caller);

  // Counted from the start, and from the last reset.
  MemoryReport Totals() const;
  MemoryReport Report() const;
  void ResetCounters();

  // Whether the name has been found to be a model's.
  bool HasSeen(std::string_view model) const;

  // For a transport to charge its requests to.
  MemoryManager& memory();

  // Has the scheduler look again at its callers' Cancelled() and Backlogged().
  void Wake();

  // Fails the requests that are left, and any that come later.
  void Stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace ballast
