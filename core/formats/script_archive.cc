#include "core/formats/script_archive.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {

ScriptArchive ScriptArchive::Open(const Path& path, MemoryManager& memory) {
  constexpr int64_t kHeapPerSourceByte = 128;
  const ZipArchive archive(path, memory);
  if (!archive.entries().contains("constants.pkl")) {
    FailFile(
        "{} is not TorchScript: torch.save writes a pickle, which is not read; use torch.export.save or "
        "torch.jit.save",
        path.native());
  }
  ScriptArchive script{.file = archive.file(), .code_bytes = 2 * kMiB};
  for (const auto& [name, entry] : archive.entries()) {
    const bool tensor = name.starts_with("data/") || name.starts_with("constants/");
    int64_t& sum = tensor ? script.tensor_bytes : script.code_bytes;
    const int64_t factor = tensor ? 1 : name.ends_with(".debug_pkl") ? 8 : kHeapPerSourceByte;
    sum = std::min(sum + SaturatingMul(entry.bytes, factor), kSaturated);
  }
  return script;
}

}  // namespace ballast
