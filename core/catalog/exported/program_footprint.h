#pragma once

#include <cstdint>

#include "core/catalog/exported/program.h"

namespace ballast {

// What one run takes, by the shapes in the graph. Operators' own scratch memory is a guess, and sizes that
// depend on values are not known, so the allocator may have to extend it.
struct ProgramFootprint {
  ProgramFootprint(const Program& program, const SymbolValues& symbols);

  int64_t tensors = 0;  // The most at once, with scratch memory. The inputs are the request's.
  int64_t certain = 0;  // The same without that guess.
  int64_t whole_weights =
      0;  // The most at once of large weights that are not read in parts, with their pages' edges.
  int64_t all_tensors = 0;  // Every result that is no view, as training would keep them.
};

}  // namespace ballast
