#pragma once

#include <cstdint>

#include "core/catalog/model_description.h"
#include "core/weights/weight_layout.h"

namespace ballast {

// The routed experts of all a model's layers, as they are served. All is 0 unless the model is a mixture.
struct ExpertSums {
  ExpertSums(const ModelDescription& model, const WeightLayout& layout, bool on_gpu);

  int64_t count = 0;
  int64_t bytes = 0;
  // Those that one token goes through.
  int64_t count_per_token = 0;
  int64_t bytes_per_token = 0;
  int64_t idle_parameters = 0;  // Of those that it passes by.
  // What they take when resident, which is a little more than their bytes.
  int64_t slot_bytes = 0;
  int64_t staying_bytes = 0;  // The part of that which the options `pinned` and `resident` keep.
};

}  // namespace ballast
