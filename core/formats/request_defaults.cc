#include "core/formats/request_defaults.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/formats/settings_file.h"

namespace ballast {
namespace {

constexpr int64_t kLongestSystemMessage = 64 * kKiB;

struct RealParameter {
  std::string_view key;
  std::optional<double> SamplingChoices::* choice;
};

constexpr auto kRealParameters = std::to_array<RealParameter>({
    {"temperature", &SamplingChoices::temperature},
    {"top_p", &SamplingChoices::top_p},
    {"min_p", &SamplingChoices::min_p},
    {"repetition_penalty", &SamplingChoices::repetition_penalty},
    {"frequency_penalty", &SamplingChoices::frequency_penalty},
    {"presence_penalty", &SamplingChoices::presence_penalty},
});

double OnlyNumber(const std::vector<std::string>& values) {
  const std::optional<double> number = ParseNumber(OnlyValue(values));
  if (!number) FailArgument("{} is not a number", Quoted(values[0]));
  return *number;
}

int64_t OnlyInteger(const std::vector<std::string>& values, int64_t least) {
  const std::optional<int64_t> number = ParseInteger(OnlyValue(values));
  if (!number || *number < least)
    FailArgument("{} is not a whole number of {} or more", Quoted(values[0]), least);
  return *number;
}

}  // namespace

bool RequestDefaults::Set(std::string_view key, const std::vector<std::string>& values) {
  if (const auto* real = std::ranges::find(kRealParameters, key, &RealParameter::key);
      real != kRealParameters.end()) {
    sampling.*real->choice = OnlyNumber(values);
  } else if (key == "top_k") {
    sampling.top_k = OnlyInteger(values, -1);
  } else if (key == "seed") {
    seed = OnlyInteger(values, 0);
  } else if (key == "max_tokens") {
    max_tokens = OnlyInteger(values, 1);
  } else if (key == "stop") {
    CheckStops(values);
    stops = values;
  } else if (key == "system") {
    const std::string& text = OnlyValue(values);
    if (std::ssize(text) > kLongestSystemMessage || ValidUtf8Prefix(text) != text.size())
      FailArgument("it is not UTF-8 of up to {}", FormatBytes(kLongestSystemMessage));
    system = text;
  } else {
    return false;
  }
  Sampling chosen;
  sampling.ApplyTo(chosen);
  chosen.Check();
  if (empty()) first_key = key;
  return true;
}

int64_t RequestDefaults::bytes() const {
  size_t bytes = system ? system->size() : 0;
  if (stops) {
    for (const std::string& stop : *stops) bytes += sizeof(std::string) + stop.size();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace ballast
