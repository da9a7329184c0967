#include "core/base/device_choice.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {

DeviceChoice DeviceChoice::Parse(std::string_view text) {
  constexpr std::array<std::string_view, 5> kTypes = {"auto", "cpu", "cuda", "xpu", "mps"};
  const std::string name = Lowercase(Trimmed(text));
  const size_t colon = name.find(':');
  DeviceChoice choice{.type = name.substr(0, colon)};
  if (colon != std::string::npos) choice.index = ParseInteger(name.substr(colon + 1)).value_or(-1);
  if (std::ranges::count(kTypes, choice.type) == 0 ||
      (choice.index && (*choice.index < 0 || !choice.wants_gpu())))
    FailArgument("{} is not auto, cpu, cuda or cuda:N", Quoted(text));
  return choice;
}

bool DeviceChoice::Admits(std::string_view name) const {
  return automatic() || (index ? name : name.substr(0, name.find(':'))) == ToString();
}

std::string DeviceChoice::ToString() const { return index ? Format("{}:{}", type, *index) : type; }

}  // namespace ballast
