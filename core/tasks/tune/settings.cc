#include "core/tasks/tune/settings.h"

#include <array>
#include <cmath>
#include <numbers>

#include "core/base/error.h"
#include "core/catalog/adapter.h"

namespace ballast {
namespace {

template <typename T>
void CheckRange(std::string_view name, T value, std::type_identity_t<T> least, std::type_identity_t<T> most) {
  if (value >= least && value <= most) return;
  FailArgument("{} is {}, but it must be from {} to {}", name, value, least, most);
}

void CheckChoice(std::string_view name, std::string_view value, std::span<const std::string_view> choices) {
  if (std::ranges::count(choices, value) == 0)
    FailArgument("{} is {}; {}", name, Quoted(value), Suggestion(value, choices));
}

}  // namespace

void TuneSettings::Check() const {
  constexpr int64_t kMany = 1'000'000'000;
  constexpr int64_t kLargestBatch = 65536;
  CheckRange("rank", rank, 1, kLargestRank);
  CheckRange("alpha", Alpha(), 1e-3, 1e6);
  CheckRange("epochs", epochs, 1, 1'000'000);
  CheckRange("steps", steps.value_or(1), 1, kMany);
  CheckRange("batch", batch, 1, kLargestBatch);
  CheckRange("micro_batch", micro_batch.value_or(1), 1, batch);
  CheckRange("seq_len", length.value_or(2), 2, kMany);
  CheckRange("learning_rate", learning_rate, 1e-12, 1);
  CheckRange("warmup_steps", warmup_steps, 0, kMany);
  CheckRange("weight_decay", weight_decay, 0, 1);
  CheckRange("max_grad_norm", max_grad_norm, 0, 1e9);
  CheckChoice("schedule", schedule, std::to_array<std::string_view>({"linear", "cosine", "constant"}));
  CheckChoice("precision", precision, std::to_array<std::string_view>({"bf16", "f32"}));
}

double TuneSettings::LearningRate(int64_t done, int64_t total) const {
  if (done < warmup_steps)
    return learning_rate * static_cast<double>(done) / static_cast<double>(warmup_steps);
  if (schedule == "constant") return learning_rate;
  const double progress =
      static_cast<double>(done - warmup_steps) / static_cast<double>(total - warmup_steps);
  return learning_rate *
         (schedule == "linear" ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2);
}

std::map<std::string, std::string> TuneSettings::Terms() const {
  const auto text = [](auto value) { return Format("{}", value); };
  return {{"rank", text(rank)},
          {"alpha", text(Alpha())},
          {"batch", text(batch)},
          {"learning_rate", text(learning_rate)},
          {"schedule", schedule},
          {"warmup_steps", text(warmup_steps)},
          {"weight_decay", text(weight_decay)},
          {"max_grad_norm", text(max_grad_norm)},
          {"precision", precision},
          {"seed", text(seed)}};
}

}  // namespace ballast
