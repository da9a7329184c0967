#pragma once

#include <cstdint>

#include "core/catalog/exported/program.h"
#include "core/catalog/exported/program_inputs.h"

namespace ballast {

// What MKL and oneDNN take past the allocator.
int64_t LibraryBytes(int threads);

// What one run of an exported program takes.
struct ProgramRoom {
  ProgramRoom(const Program& program, const SymbolValues& symbols, int most_threads);
  // For TorchScript, whose shapes are unknown: a guess, which the allocator extends.
  ProgramRoom(int64_t input_bytes, int most_threads);

  void UseThreads(int count);
  // If all its threads do not fit in `room` on the host, it keeps one, and as many more as take half of what
  // that leaves. The other half is for its weights, and for what no graph foretells.
  void FitThreads(int64_t room);

  int64_t host_bytes() const { return tensors + library + whole_weights; }
  int64_t least_host_bytes() const { return tensors + LibraryBytes(1) + whole_weights; }  // On one thread.
  int64_t gpu_bytes() const { return tensors + tensors / 4 + whole_weights; }  // Its allocator rounds up.
  int64_t bytes_beside_gpu() const { return inputs + outputs + (2 << 20); }

  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t tensors = 0;
  int64_t library = 0;  // What MKL and oneDNN take past the allocator.
  int64_t whole_weights = 0;
  int threads = 1;
};

}  // namespace ballast
