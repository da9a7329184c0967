#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/engine/requests.h"
#include "core/formats/settings_file.h"
#include "core/os/mapped_file.h"
#include "core/schedule/caller.h"

namespace ballast {

enum class MatmulBackend : uint8_t {
  kAuto,  // ATen for prompts on bf16 weights if the CPU has bf16 instructions, else Highway.
  kHighway,
  kAten,
};

struct EngineOptions {
  std::vector<Path> model_folders;
  Path state_folder;  // Empty to store nothing.
  int threads = 1;
  PageCache page_cache = PageCache::kKeep;
  MatmulBackend matmul = MatmulBackend::kAuto;
};

// Ballast without its transports: validation, defaults, scheduling and memory. Thread-safe.
//
// Call PrepareProcess() first, then construct it, start whatever else lives in the process, and call
// Calibrate() and SetBudget(). Only then send requests.
//
// Requests return at once. Results go to `send`, and then the outcome to the caller's Finish(), on the
// scheduler's thread.
class Engine {
 public:
  using CallerPtr = std::shared_ptr<Caller>;

  // Sets up the allocators. Call it before any thread starts.
  static void PrepareProcess();

  explicit Engine(EngineOptions options);
  ~Engine();

  // Warms up, measures the runtime, and returns the smallest budget that the engine can work in.
  int64_t Calibrate();
  void SetBudget(int64_t bytes);

  void Generate(GenerateRequest request, const CallerPtr& caller, std::function<void(GeneratedPiece)> send);
  void Embed(EmbedRequest request, const CallerPtr& caller, std::function<void(Embeddings)> send);

  void List(const CallerPtr& caller, std::function<void(std::vector<ModelListing>)> send);

  // Opens the model if it is not open.
  void Show(ModelRef model, const CallerPtr& caller, std::function<void(ModelDetails)> send);

  // With an empty `path` it is where it was before, or in the model folders.
  void Load(std::string name, Path path, Settings options, const CallerPtr& caller,
            std::function<void(ModelDetails)> send);

  // Each finishes once the model's running requests have, and its memory is free.
  void Unload(std::string name, const CallerPtr& caller);
  void Evict(std::string name, const CallerPtr& caller);

  // Opens a model, even one that was unloaded, and reads as much of it as fits. Blocks, and throws.
  void Preload(const std::string& name);

  MemoryReport Report() const;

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
