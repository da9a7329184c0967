#include "core/torch/gpu/gpu_step.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/base/units.h"

namespace ballast {
namespace {

// Tensors that are only held have the room that is kept for libraries, which a step that defers seldom calls.
constexpr int64_t kMostHeldBytes = 2 * kMiB;

}  // namespace

GpuTools::GpuTools(Accelerator& gpu, MemoryManager& memory)
    : device(gpu), torch_device(gpu.traits().torch_device), ring(gpu, memory) {
  if (KernelLauncher* launcher = gpu.kernels()) queue = std::make_unique<LaunchQueue>(*launcher);
}

GpuStep::GpuStep(GpuTools& tools, DType dtype, bool defers) : tools_(tools), dtype_(dtype), defers_(defers) {
  tools.ring.Reset();
}

GpuStep::~GpuStep() {
  if (defers_) tools_.queue->Clear();
}

at::Tensor GpuStep::New(at::IntArrayRef sizes, at::ScalarType type) {
  if (new_bytes_ > kMostHeldBytes) Flush();
  return Hold(at::empty(sizes, at::TensorOptions(device()).dtype(type)));
}

at::Tensor GpuStep::Hold(at::Tensor tensor) {
  const auto holds_it = [&](const c10::Storage& held) { return held.is_alias_of(tensor.storage()); };
  if (defers_ && std::ranges::none_of(held_, holds_it)) {
    held_.push_back(tensor.storage());
    new_bytes_ += static_cast<int64_t>(tensor.storage().nbytes());
  }
  return tensor;
}

at::Tensor GpuStep::Upload(std::span<const std::byte> bytes) {
  at::Tensor uploaded = New({std::ssize(bytes)}, at::kByte);
  ring().Send(bytes, DataOf(uploaded));
  return uploaded;
}

at::Tensor GpuStep::UploadRows(std::span<const float> values, int64_t width) {
  constexpr int64_t kAtOnce = 16384;
  at::Tensor rows = New(std::ssize(values) / width, width);
  std::vector<std::byte> narrowed;
  for (int64_t done = 0; done < std::ssize(values); done += kAtOnce) {
    const int64_t count = std::min(kAtOnce, std::ssize(values) - done);
    narrowed.resize(count * SizeOf(dtype_));
    Narrow(&values[done], count, dtype_, narrowed.data());
    ring().Send(narrowed, DataOf(rows) + done * SizeOf(dtype_));
  }
  return rows;
}

void GpuStep::Download(const at::Tensor& x, float* to) {
  Flush();
  const at::Tensor dense = Hold(x.contiguous());
  ring().Fetch(DataOf(dense), static_cast<int64_t>(dense.nbytes()),
               [to, type = DTypeOf(x)](int64_t offset, std::span<const std::byte> bytes) {
                 Widen(bytes.data(), type, std::ssize(bytes) / SizeOf(type), to + offset / SizeOf(type));
               });
}

void GpuStep::Launch(const KernelLaunch& launch) {
  if (!defers_) {
    tools_.device.kernels()->Launch(launch);
    return;
  }
  tools_.queue->Add(launch);
  if (tools_.queue->full()) Flush();
}

void GpuStep::Flush() {
  if (!defers_) return;
  tools_.queue->Flush();
  std::erase_if(held_, [](const c10::Storage& held) { return held.unique(); });
  new_bytes_ = 0;
}

gpu::Values ValuesOf(const at::Tensor& x, int64_t first_row) {
  if (!x.defined()) return {};
  TORCH_INTERNAL_ASSERT(x.dim() <= 2 && (x.size(-1) == 1 || x.stride(-1) == 1));
  const int64_t stride = x.dim() == 2 ? x.stride(0) : 0;
  return {DataOf(x) + first_row * stride * x.element_size(), Count(stride), DTypeOf(x)};
}

}  // namespace ballast
