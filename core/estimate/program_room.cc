#include "core/estimate/program_room.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/catalog/exported/program_footprint.h"

namespace ballast {

int64_t LibraryBytes(int threads) { return (4 + 2 * threads) * kMiB; }

ProgramRoom::ProgramRoom(const Program& program, const SymbolValues& symbols, int most_threads)
    : inputs(PortBytes(program, program.inputs, symbols)),
      outputs(PortBytes(program, program.outputs, symbols)),
      library(LibraryBytes(most_threads)),
      threads(most_threads) {
  const ProgramFootprint footprint(program, symbols);
  tensors = inputs + footprint.tensors + kMiB;
  whole_weights = footprint.whole_weights;
}

ProgramRoom::ProgramRoom(int64_t input_bytes, int most_threads)
    : inputs(input_bytes),
      tensors(2 * input_bytes + 4 * kMiB),
      library(LibraryBytes(most_threads)),
      threads(most_threads) {}

void ProgramRoom::UseThreads(int count) {
  threads = count;
  library = LibraryBytes(count);
}

void ProgramRoom::FitThreads(int64_t room) {
  if (host_bytes() <= room) return;
  const int64_t left = room - least_host_bytes();
  UseThreads(1 + static_cast<int>(std::max<int64_t>(left, 0) / 2 / (LibraryBytes(2) - LibraryBytes(1))));
}

}  // namespace ballast
