#pragma once

#include <cstdint>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// The size of the files of the model that is listed with `path`, as far as they can be read now. Converted
// weights are not counted.
int64_t DiskBytesOfModel(const Path& path, MemoryManager& memory);

}  // namespace ballast
