#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/tasks/tune/settings.h"
#include "core/tasks/tune/tuning_step.h"

namespace ballast {

struct TuneRequest {
  std::string model;
  std::string output;  // Its data has been uploaded.

  TuneSettings settings;
  std::optional<int64_t> stop_after;
  bool resume = false;
  bool overwrite = false;
};

struct TuneProgress {
  enum class Stage : uint8_t { kChecking, kTraining, kStopped, kServed };

  Stage stage = Stage::kChecking;
  int64_t step = 0;
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t truncated_samples = 0;
  int64_t parameters = 0;
  TuningStep last;
  int64_t resident_bytes = 0;
  int64_t budget = 0;
  std::string path;
};

}  // namespace ballast
