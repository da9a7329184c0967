#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/base/bf16_products.h"
#include "core/base/device_choice.h"
#include "core/base/units.h"
#include "core/device/accelerator.h"
#include "core/formats/model_settings.h"
#include "core/os/mapped_file.h"
#include "core/os/process.h"

namespace ballast {

// docs/configuration.md describes each. Those that are optional follow the budget if they are unset.
struct EngineOptions {
  std::vector<Path> model_folders;
  std::vector<Path> load_folders;  // Beside those, where a load call may point.
  ModelSettings model_settings;
  Path state_folder;
  int64_t disk = 10 * kGiB;
  DeviceChoice device;
  std::string vram = "90%";  // A size, or a share of each GPU.
  bool tf32 = true;
  bool gpu_kernels = true;  // Whether a GPU may run Ballast's own kernels.
  bool trust_torchscript = false;
  bool drafts_by_default = true;
  int threads = 1;
  PageCache page_cache = PageCache::kKeep;

  std::optional<Bf16Products> bf16;  // Unset for the best.
  std::optional<int64_t> activation_cache;
  std::optional<int64_t> state_cache;
  // 0 for ever. Unset, until their room is needed.
  std::optional<std::chrono::milliseconds> conversation_lifetime;
  std::optional<int64_t> gc_threshold;
  double pressure_threshold = 0.85;
  Path system_root = "/";

  // Where tests put a simulated GPU, whose memory is no part of the host's. By default they are LibTorch's.
  std::function<std::vector<std::unique_ptr<Accelerator>>(const DeviceChoice&)> open_gpus;
  std::function<int64_t()> resident_bytes = ResidentBytes;
};

}  // namespace ballast
