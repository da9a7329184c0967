#include "core/estimate/program_room.h"

#include "core/base/units.h"
#include "core/catalog/exported/program_footprint.h"

namespace ballast {

int64_t LibraryBytes(int threads) { return (4 + 2 * threads) * kMiB; }

ProgramRoom::ProgramRoom(const Program& program, const SymbolValues& symbols, int threads)
    : inputs(PortBytes(program, program.inputs, symbols)),
      outputs(PortBytes(program, program.outputs, symbols)),
      library(LibraryBytes(threads)) {
  const ProgramFootprint footprint(program, symbols);
  tensors = inputs + footprint.tensors + kMiB;
  whole_weights = footprint.whole_weights;
}

ProgramRoom::ProgramRoom(int64_t input_bytes, int threads)
    : inputs(input_bytes), tensors(2 * input_bytes + 4 * kMiB), library(LibraryBytes(threads)) {}

}  // namespace ballast
