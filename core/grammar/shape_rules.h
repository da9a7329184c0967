#pragma once

#include <string>
#include <vector>

#include "core/grammar/ebnf.h"
#include "core/grammar/notation.h"
#include "core/grammar/value_shapes.h"

namespace ballast {

// Returns a rule for a value of the first shape. `outer` spells the outermost object and its members'
// strings, and `inner` all that is nested deeper.
std::string AddShapes(Ebnf& grammar, const std::vector<ValueShape>& shapes, const Notation& outer,
                      const Notation& inner);

}  // namespace ballast
