#pragma once

#include <memory>

#include "core/catalog/model_description.h"
#include "core/catalog/program_weights.h"
#include "core/catalog/runnable.h"

namespace ballast {

// Each throws kFailedPrecondition for what this LibTorch cannot run. The arguments outlive the result.

// Runs an exported program's nodes through LibTorch's dispatcher.
std::unique_ptr<Runnable> BindExported(const Program& program, ProgramWeights& weights);
// Reads all of a TorchScript file into memory, under a reservation of its own.
std::unique_ptr<Runnable> LoadScript(const ScriptArchive& archive, MemoryManager& memory);

}  // namespace ballast
