#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ballast {

// docs/tuning.md describes each.
struct TuneSettings {
  // Throws kInvalidArgument, naming the one that is out of range.
  void Check() const;
  double Alpha() const { return alpha.value_or(2 * static_cast<double>(rank)); }
  bool bf16() const { return precision == "bf16"; }
  // For the step that follows `done` of `total`.
  double LearningRate(int64_t done, int64_t total) const;
  // Those that shape the result, by name. A job resumes only under the same.
  std::map<std::string, std::string> Terms() const;

  int64_t rank = 16;
  std::optional<double> alpha;
  std::vector<std::string> targets;
  int64_t epochs = 3;
  std::optional<int64_t> steps;
  int64_t batch = 8;
  std::optional<int64_t> micro_batch;
  std::optional<int64_t> length;
  bool truncate = false;
  double learning_rate = 2e-4;
  std::string schedule = "linear";
  int64_t warmup_steps = 0;
  double weight_decay = 0;
  double max_grad_norm = 1;
  std::string precision = "bf16";
  uint64_t seed = 0;
};

}  // namespace ballast
