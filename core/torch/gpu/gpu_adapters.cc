#include "core/torch/gpu/gpu_adapters.h"

#include <algorithm>
#include <vector>

#include "core/nn/step_size.h"

namespace ballast {
namespace {

// A factor that the GPU does not keep comes through the ring, a slice at a time.
void ForEachFactorSlice(GpuStep& step, BoundAdapter& adapter, WeightId factor, const SliceVisitor& visit) {
  const std::vector<WeightSlice> kept = adapter.mirror->SlicesOf(factor);
  std::ranges::for_each(kept, visit);
  if (!kept.empty()) return;
  const int64_t row_bytes = adapter.weights.MatrixOf(factor).row_bytes();
  adapter.weights.ForEachSlice(factor, [&](const WeightSlice& slice) {
    const at::Tensor copy = step.Upload(std::span(slice.data, slice.rows * row_bytes));
    visit({.first_row = slice.first_row, .rows = slice.rows, .data = DataOf(copy)});
  });
}

}  // namespace

void AdaptOnGpu(GpuStep& step, std::span<const AdaptedRows> adapted, const LinearSpec& linear,
                const at::Tensor& y, const std::function<void(const FactorProduct&)>& multiply) {
  const auto adapt = [&](int64_t row, int64_t count, BoundAdapter& adapter, const AdapterFactors& factors) {
    const at::Tensor narrowed = step.New(count, factors.rank());
    ForEachFactorSlice(step, adapter, factors.down.weight, [&](const WeightSlice& slice) {
      multiply({adapter.weights.MatrixOf(factors.down.weight), slice, nullptr, row, narrowed, 1});
    });
    ForEachFactorSlice(step, adapter, factors.up.weight, [&](const WeightSlice& slice) {
      multiply({adapter.weights.MatrixOf(factors.up.weight), slice, &narrowed, row, y.narrow(0, row, count),
                factors.scale});
    });
  };
  // A long step goes piece by piece, and so has the bits of short ones.
  for (const AdaptedRows& rows : adapted) {
    for (int64_t done = 0; done < rows.count; done += kStepTokens) {
      const AdaptedRows piece{rows.first + done, std::min(kStepTokens, rows.count - done), rows.adapter};
      ForEachAdapted({&piece, 1}, linear, adapt);
    }
  }
}

}  // namespace ballast
