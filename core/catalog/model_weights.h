#pragma once
// TEMPORARY, until the Ops and the backends have moved to WeightStore.
#include "core/catalog/model_description.h"
#include "core/nn/adapted_rows.h"
namespace ballast {
using ModelWeights = WeightStore;
using ProgramWeights = WeightStore;
using AdapterWeights = WeightStore;
inline void ForEachAdapted(
    std::span<const AdaptedRows> adapted, const LinearSpec& linear,
    const std::function<void(int64_t, int64_t, WeightStore&, const AdapterModule&)>& visit) {
  ForEachAdapted(adapted, linear,
                 [&](int64_t first, int64_t count, WeightStore& weights, const AdapterFactors& f) {
                   const auto factor = [&](const LinearSpec& of) {
                     return AdapterModule::Factor{of.weight, *weights.MatrixOf(of.weight).encoding->plain(),
                                                  of.outputs, of.inputs};
                   };
                   visit(first, count, weights, AdapterModule{"", factor(f.down), factor(f.up), f.scale});
                 });
}
}  // namespace ballast
