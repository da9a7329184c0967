#include "core/catalog/fused_tensors.h"

#include <string>
#include <utility>
#include <vector>

#include "core/base/error.h"

namespace ballast {

void SplitFusedTensors(std::span<const Fusion> fusions, Checkpoint& checkpoint) {
  constexpr int64_t kEntryBytes = 256;
  for (const Fusion& fusion : fusions) {
    const int64_t count = std::ssize(fusion.parts);
    std::vector<std::string> fused;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      if (name.find(fusion.whole) == std::string::npos) continue;
      if (!tensor.dtype) {
        FailFile(
            "{}: tensor {} has dtype {}, but it holds several matrices, which is supported only in F32, F16 "
            "and BF16",
            tensor.file->path().native(), Quoted(name), Quoted(tensor.dtype_name));
      }
      if (!tensor.shape.empty() && tensor.shape[0] % count == 0) fused.push_back(name);
    }
    for (const std::string& name : fused) {
      checkpoint.charge.Grow(count * (kEntryBytes + std::ssize(name)));
      StoredTensor part = std::move(checkpoint.tensors.extract(name).mapped());
      part.shape[0] /= count;
      part.bytes /= count;
      for (const std::string& own : fusion.parts) {
        checkpoint.tensors.emplace(
            std::string(name).replace(name.find(fusion.whole), fusion.whole.size(), own), part);
        part.offset += part.bytes;
      }
    }
  }
}

}  // namespace ballast
