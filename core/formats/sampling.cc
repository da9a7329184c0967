#include "core/formats/sampling.h"

#include <cmath>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

constexpr size_t kMostStops = 32;
constexpr size_t kLongestStop = 256;

}  // namespace

void Sampling::Check() const {
  const auto require = [](bool valid, std::string_view name, double value, std::string_view range) {
    if (!valid || !std::isfinite(value)) FailArgument("{} is {}, but it must be {}", name, value, range);
  };
  require(temperature >= 0, "temperature", temperature, "0 or more");
  require(top_k >= -1, "top_k", static_cast<double>(top_k), "a number of tokens, or 0 for all");
  require(top_p > 0 && top_p <= 1, "top_p", top_p, "above 0 and at most 1");
  require(min_p >= 0 && min_p <= 1, "min_p", min_p, "from 0 to 1");
  require(repetition_penalty > 0, "repetition_penalty", repetition_penalty, "above 0");
  require(std::abs(frequency_penalty) <= 2, "frequency_penalty", frequency_penalty, "from -2 to 2");
  require(std::abs(presence_penalty) <= 2, "presence_penalty", presence_penalty, "from -2 to 2");
}

void SamplingChoices::ApplyTo(Sampling& sampling) const {
  sampling.temperature = temperature.value_or(sampling.temperature);
  sampling.top_k = top_k.value_or(sampling.top_k);
  sampling.top_p = top_p.value_or(sampling.top_p);
  sampling.min_p = min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = repetition_penalty.value_or(sampling.repetition_penalty);
  sampling.frequency_penalty = frequency_penalty.value_or(sampling.frequency_penalty);
  sampling.presence_penalty = presence_penalty.value_or(sampling.presence_penalty);
}

void CheckStops(std::span<const std::string> stops) {
  if (stops.size() > kMostStops)
    FailArgument("there are {} stop strings; the most is {}", stops.size(), kMostStops);
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kLongestStop || ValidUtf8Prefix(stop) != stop.size()) {
      FailArgument("stop string {} is not UTF-8 of 1 to {} bytes", Quoted(stop), kLongestStop);
    }
  }
}

}  // namespace ballast
