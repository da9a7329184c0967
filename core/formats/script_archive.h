#pragma once

#include <cstdint>

#include "core/formats/zip_archive.h"

namespace ballast {

// What can be told of a TorchScript file without loading it.
struct ScriptArchive {
  // Throws kFailedPrecondition.
  static ScriptArchive Open(const Path& path, MemoryManager& memory);

  std::shared_ptr<const File> file;
  int64_t tensor_bytes = 0;
  int64_t code_bytes = 0;  // A bound on the heap that its code takes, once compiled.
};

}  // namespace ballast
