#pragma once

#include <cstdint>
#include <span>

#include "core/catalog/model_description.h"
#include "core/estimate/workload.h"

namespace ballast {

struct SharingModel {
  const ModelDescription* description = nullptr;
  Workload workload;
};

struct SharedBudgets {
  int64_t least = 0;     // Each can run, if they take turns.
  int64_t resident = 0;  // All can run at once, with nothing streaming. A little less may do.
};

// For models on the CPU that one daemon serves. Throws as ModelNeeds does.
SharedBudgets BudgetsToShare(std::span<const SharingModel> models, Deployment daemon);

}  // namespace ballast
