#include "core/estimate/tables/sharing.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/estimate/model_needs.h"

namespace ballast {

SharedBudgets BudgetsToShare(std::span<const SharingModel> models, Deployment daemon) {
  // LibTorch is never unloaded, so every model runs beside it.
  if (std::ranges::any_of(models,
                          [](const SharingModel& each) { return each.description->program() != nullptr; }))
    daemon.runtime_bytes += std::exchange(daemon.torch_bytes, 0);

  // To each model, what the others hold is so much more runtime.
  const auto beside = [&](const SharingModel& model, int64_t others) {
    Deployment crowded = daemon;
    crowded.runtime_bytes += others;
    return ModelNeeds(*model.description, model.workload, crowded);
  };
  std::vector<int64_t> own;
  for (const SharingModel& model : models) {
    const ModelNeeds alone = beside(model, 0);
    own.push_back(alone.ResidentBudget() - alone.Runtime(alone.ResidentBudget()));
  }

  SharedBudgets budgets;
  for (size_t i = 0; i < models.size(); ++i) {
    int64_t others = 0;
    int64_t staying = 0;
    for (size_t other = 0; other < models.size(); ++other) {
      if (other == i) continue;
      others += own[other];
      const ModelOptions& options = models[other].description->options;
      if (options.pinned || !options.resident.empty()) staying += own[other];
    }
    budgets.least = std::max(budgets.least, beside(models[i], staying).LeastBudget());
    budgets.resident = std::max(budgets.resident, beside(models[i], others).ResidentBudget());
  }
  return budgets;
}

}  // namespace ballast
