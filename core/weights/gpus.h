#pragma once

#include <optional>
#include <string>

#include "core/base/device_choice.h"
#include "core/weights/device_pager.h"

namespace ballast {

struct Gpu {
  Gpu(std::unique_ptr<Accelerator> opened, MemoryManager& memory, int threads, PageCache page_cache)
      : device(std::move(opened)), pager(*device, memory, threads, page_cache) {}

  // Answers a step that has failed with kDeviceFull.
  void Shed();
  // Asks the device whether it has an error that only a new process can clear. Returns lost().
  std::optional<std::string> CheckForLoss();
  // What ended it, as of the last check.
  std::optional<std::string> lost() const;

  const std::unique_ptr<Accelerator> device;
  DevicePager pager;
  std::atomic<int64_t> placed_bytes = 0;  // The weights of the models that are open on it.

 private:
  mutable std::mutex mutex_;  // Guards what follows.
  std::optional<std::string> lost_;
};

// The GPUs in use, and which models are on each. Thread-safe.
class Gpus {
 public:
  // `memory` has a budget for each.
  Gpus(std::vector<std::unique_ptr<Accelerator>> devices, MemoryManager& memory, int threads,
       PageCache page_cache);

  const std::vector<std::unique_ptr<Gpu>>& all() const { return gpus_; }
  // Of the GPUs that `choice` admits, the one whose budget is least spoken for; it counts `bytes` there until
  // the result ends. Null for the CPU. Throws kInvalidArgument for a GPU that is not in use.
  std::shared_ptr<Gpu> Place(const DeviceChoice& choice, int64_t bytes);
  // Throws kInvalidArgument unless it is `cpu` or one of theirs.
  DeviceId IdOf(std::string_view name) const;
  void Trim() const;

 private:
  std::string Names() const;

  MemoryManager& memory_;
  std::vector<std::unique_ptr<Gpu>> gpus_;
  std::mutex mutex_;  // Held while a model is placed.
};

}  // namespace ballast
