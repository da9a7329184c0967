#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/formats/quantized.h"
#include "core/os/file.h"

namespace ballast {

// The part of a state folder that holds converted weights.
inline constexpr std::string_view kDerivedFolder = "derived";

// How the name of a derived file starts: it stands for the folder that the weights are from, and for what
// they are converted to.
std::string DerivedNamePrefix(const Path& weights_folder, DType dtype, Quantization quantization);

// The files of a state folder that were converted from weights in `weights_folder`, which may be gone.
std::vector<Path> FindDerivedFiles(const Path& state_folder, const Path& weights_folder);

}  // namespace ballast
