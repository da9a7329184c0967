#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/catalog/runnable.h"
#include "core/estimate/program_room.h"
#include "core/nn/backend.h"

namespace ballast {

// Runs programs, on the CPU or a GPU, inside their reservations. Thread-safe.
class ProgramRunner {
 public:
  ProgramRunner(MemoryManager& memory, int threads) : memory_(memory), threads_(threads) {}

  // `symbols` are an exported program's.
  ProgramRoom Size(const Model& model, const SymbolValues& symbols, std::span<const TensorData> inputs) const;
  static StepRoom RoomFor(const Model& model, const ProgramRoom& size);
  // As a lane counts it.
  static int64_t CostOf(const Model& model, const ProgramRoom& size);

  // The caller has committed RoomFor(). `looping` says that another run will follow.
  std::vector<TensorData> Run(Model& model, const ProgramRoom& size, ProgramCall call, bool looping);

 private:
  MemoryManager& memory_;
  const int threads_;
};

}  // namespace ballast
