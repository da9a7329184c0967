#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/catalog/model_description.h"
#include "core/weights/adapter_weights.h"
#include "core/weights/weight_layout.h"

namespace ballast {

// How a model of any kind has its weights read. A network's ids are its own. A program's are its `uses`, and
// then its storages. Throws kInvalidArgument for a pattern of the `resident` option that matches no weight.
WeightLayout LayOutWeights(const std::string& model, const ModelDescription& description, bool on_gpu);

inline WeightId SmallWeightOf(const Program& program, int32_t storage) {
  return static_cast<WeightId>(program.uses.size()) + storage;
}

// An adapter's modules, with their ids in its layout.
std::vector<AdapterFactors> FactorsOf(const Adapter& adapter);

}  // namespace ballast
