#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/os/file.h"
#include "core/tasks/tune/trained_adapter.h"

namespace ballast {

using TuningTerms = std::map<std::string, std::string>;

// The most that each takes on disk.
int64_t CheckpointBytes(const AdapterLayout& layout);
int64_t PeftFolderBytes(const AdapterLayout& layout);

// A checkpoint is a safetensors file of the flat parameters and moments. It is replaced whole or not at all.
void WriteCheckpoint(const Path& path, const TrainedAdapter& adapter, int64_t step, const TuningTerms& terms);
// Returns its step. Throws kFailedPrecondition if it is damaged, or was made under other terms.
int64_t ReadCheckpoint(const Path& path, const TrainedAdapter& adapter, const TuningTerms& terms,
                       MemoryManager& memory);

// Makes a folder as PEFT would, and has it on disk.
void WritePeftFolder(const Path& folder, const TrainedAdapter& adapter, const std::string& base,
                     double alpha);

}  // namespace ballast
