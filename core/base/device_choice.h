#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// Where models are to run, as a user writes it: auto, cpu, cuda or cuda:1.
struct DeviceChoice {
  // Throws kInvalidArgument.
  static DeviceChoice Parse(std::string_view text);

  bool automatic() const { return type == "auto"; }
  bool wants_gpu() const { return !automatic() && type != "cpu"; }
  // Whether a GPU of that name, such as cuda:0, will do.
  bool Admits(std::string_view name) const;
  std::string ToString() const;

  std::string type = "auto";
  std::optional<int64_t> index;
};

}  // namespace ballast
