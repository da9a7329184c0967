#include "core/estimate/expert_sums.h"

#include "core/nn/experts.h"
#include "core/weights/expert_slices.h"

namespace ballast {

ExpertSums::ExpertSums(const ModelDescription& model, const WeightLayout& layout, bool on_gpu) {
  if (model.as_network().experts == 0) return;
  int64_t staying = 0;
  for (const Layer& layer : model.network().layers) {
    const ExpertsSpec* spec = layer.experts();
    if (spec == nullptr) continue;
    const WeightEntry& up = layout.weights[spec->up.weight];
    const ExpertSizes each(up.matrix, layout.weights[spec->down.weight].matrix, spec->count);
    const int64_t parameters = spec->up.inputs * spec->up.outputs + spec->down.inputs * spec->down.outputs;
    count += spec->count;
    bytes += spec->count * each.stored;
    count_per_token += spec->router.chosen;
    bytes_per_token += spec->router.chosen * each.stored;
    idle_parameters += (spec->count - spec->router.chosen) * parameters;
    if (up.stays) staying += spec->count;
  }
  // Any slot can hold any of the experts.
  const ExpertSizes& largest = model.as_network().expert_sizes;
  const int64_t slot = on_gpu ? largest.on_gpu : largest.on_host;
  slot_bytes = count * slot;
  staying_bytes = staying * slot;
}

}  // namespace ballast
