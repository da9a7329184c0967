#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/device_choice.h"
#include "core/base/dtype.h"
#include "core/base/kv_type.h"
#include "core/formats/quantized.h"
#include "core/formats/request_defaults.h"
#include "core/formats/settings_file.h"

namespace ballast {

// What guesses a generator's next tokens.
enum class DraftKind : uint8_t { kAuto, kNone, kNgram, kModel };

// How one model is served. docs/models.md describes each.
struct ModelOptions {
  DeviceChoice device;
  double offload = 0;
  std::vector<std::string> resident;
  bool pinned = false;
  std::optional<std::chrono::milliseconds> idle_timeout;
  std::optional<int64_t> max_context;
  int64_t max_batch = 1;
  std::optional<KvType> state_dtype;
  std::optional<DType> dtype;
  Quantization quantize = Quantization::kNone;
  std::string base;
  DraftKind draft = DraftKind::kAuto;
  std::string draft_model;
  bool truncate = false;
  std::string chat_template;
  RequestDefaults requests;

  // The folder's ballast.yaml, if any, under `overrides`. Faults in the file throw
  // kFailedPrecondition, and those in `overrides` kInvalidArgument.
  static ModelOptions Read(const Path& folder, const Settings& overrides);
  // Throws kInvalidArgument if these would suit no model.
  static void Check(const Settings& settings);
  static std::span<const std::string_view> Keys();
};

// Whether a `resident` pattern covers a weight: as a glob of its whole name, or else as a part of it.
bool MatchesWeight(const std::string& pattern, const std::string& weight);

}  // namespace ballast
