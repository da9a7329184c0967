#pragma once

#include <string>
#include <vector>

#include "core/formats/json_value.h"

namespace ballast {

// Each gives a name for every leaf of forward's arguments or of its result, in the graph's order. `module` is
// model.json's graph_module. What is nested is named by its path: d_mask for d["mask"], and xs_0 for xs[0].
std::vector<std::string> InputNames(const JsonValue& module, MemoryManager& memory);
// A result with no keys gives output_0, output_1 and so on.
std::vector<std::string> OutputNames(const JsonValue& module, MemoryManager& memory);

}  // namespace ballast
