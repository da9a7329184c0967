#include "core/torch/gpu/kernel_rows.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"

namespace ballast {

std::array<int64_t, 3> BlocksOver(const at::Tensor& x) {
  return {CeilDiv(x.size(1), gpu::kBlockColumns), x.size(0), 1};
}

void LaunchNorm(GpuStep& step, const at::Tensor& x, const at::Tensor& y, const NormSpec& norm,
                const at::Tensor& weight, const at::Tensor& bias) {
  step.Launch({gpu::KernelKind::kNorm}, {x.size(1) / norm.width, x.size(0), 1},
              gpu::NormArguments{.x = ValuesOf(x),
                                 .y = ValuesOf(y),
                                 .weight = ValuesOf(weight),
                                 .bias = ValuesOf(bias),
                                 .width = Count(norm.width),
                                 .weight_step = norm.groups > 1 ? Count(norm.width) : 0,
                                 .epsilon = norm.epsilon,
                                 .centred = norm.centred ? 1 : 0});
}

void LaunchElementwise(GpuStep& step, const at::Tensor& x, const ElementwiseWork& work) {
  step.Launch({gpu::KernelKind::kElementwise}, BlocksOver(x),
              gpu::ElementwiseArguments{ValuesOf(x), ValuesOf(work.other), Count(x.size(1)), work.scale,
                                        work.function, work.role});
}

at::Tensor LaunchSelect(GpuStep& step, const at::Tensor& x, std::span<const int32_t> rows) {
  const at::Tensor indexes = step.Upload(std::as_bytes(rows));
  at::Tensor chosen = step.New(std::ssize(rows), x.size(1));
  step.Launch({gpu::KernelKind::kSelection}, BlocksOver(chosen),
              gpu::SelectionArguments{.from = ValuesOf(x),
                                      .to = ValuesOf(chosen),
                                      .rows = ElementsOf<int32_t>(indexes),
                                      .width = Count(x.size(1))});
  return chosen;
}

at::Tensor LaunchDeinterleave(GpuStep& step, const at::Tensor& x, std::span<const int64_t> parts) {
  at::Tensor y = step.New(x.size(0), x.size(1));
  gpu::SelectionArguments arguments{.from = ValuesOf(x),
                                    .to = ValuesOf(y),
                                    .width = Count(x.size(1)),
                                    .period = Count(std::reduce(parts.begin(), parts.end()))};
  std::ranges::transform(parts, arguments.parts.begin(), Count);
  step.Launch({gpu::KernelKind::kSelection}, BlocksOver(y), arguments);
  return y;
}

}  // namespace ballast
