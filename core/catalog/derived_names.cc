#include "core/catalog/derived_names.h"

#include <set>
#include <system_error>

#include "core/base/digest.h"

namespace ballast {

std::string DerivedNamePrefix(const Path& weights_folder, DType dtype, Quantization quantization) {
  const Path folder = std::filesystem::weakly_canonical(weights_folder);
  return Digest().With(folder.native()).WithNumbers(dtype, quantization).Hex();
}

std::vector<Path> FindDerivedFiles(const Path& state_folder, const Path& weights_folder) {
  std::set<std::string> prefixes;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4})
      prefixes.insert(DerivedNamePrefix(weights_folder, dtype, quantization));
  }
  std::vector<Path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(state_folder / kDerivedFolder, absent)) {
    const std::string name = entry.path().filename();
    if (prefixes.contains(name.substr(0, name.find('-')))) files.push_back(entry.path());
  }
  return files;
}

}  // namespace ballast
