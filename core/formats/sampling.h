#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace ballast {

struct Sampling {
  double temperature = 0;  // 0 is greedy.
  int64_t top_k = 0;       // 0 is off.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double frequency_penalty = 0;  // These two are of the new tokens only.
  double presence_penalty = 0;
  // If it is above 0, all three penalties are of the last so many tokens instead, the prompt's included.
  int64_t penalty_window = 0;
  bool temperature_last = false;  // After top_p and min_p, as in llama.cpp.

  // Throws kInvalidArgument, naming the parameter that is out of range.
  void Check() const;
};

// Those of its parameters that a request, or a model's options, may give.
struct SamplingChoices {
  // Puts those that are given into `sampling`.
  void ApplyTo(Sampling& sampling) const;
  // To choose which tokens are drawn from is to ask for sampling.
  bool narrows() const { return top_k || top_p || min_p; }

  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> presence_penalty;
};

// Throws kInvalidArgument if there are too many stop strings, or one is empty, too long or not UTF-8.
void CheckStops(std::span<const std::string> stops);

}  // namespace ballast
