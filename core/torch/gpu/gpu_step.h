#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "core/device/host_ring.h"
#include "core/torch/gpu/launch_queue.h"
#include "core/torch/kernels/arguments.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/views.h"

namespace ballast {

// What has agreed with ATen's plain path on this GPU. Nothing else is used.
struct TrustedKernels {
  bool Has(gpu::KernelKind kind, uint8_t form = 0) const { return kernels.contains({kind, form}); }

  std::set<gpu::KernelId> kernels;  // Without their `tokens`.
  bool all = false;                 // Every one of them is there.
  bool graphs = false;
  bool flash = false;  // LibTorch's flash attention, with the last query aligned to the last key.
};

// What a GPU's steps keep from one to the next.
struct GpuTools {
  GpuTools(Accelerator& gpu, MemoryManager& memory);

  Accelerator& device;
  const c10::Device torch_device;
  HostRing ring;
  std::unique_ptr<LaunchQueue> queue;  // Null if the device cannot run Ballast's kernels.
  TrustedKernels trusted;
};

// One step's tensors, transfers and launches, on the compute stream. It begins with that stream idle.
//
// A step that defers keeps its launches in the LaunchQueue for a while. Uploads overtake them, and ATen's
// work would, so call Flush() before any of that. Its tensors are held until the launches have been sent, or
// else the allocator could give their memory to an upload, or back to the driver.
class GpuStep {
 public:
  // Activations are of that type.
  GpuStep(GpuTools& tools, DType dtype, bool defers);
  GpuStep(const GpuStep&) = delete;
  GpuStep& operator=(const GpuStep&) = delete;
  ~GpuStep();

  c10::Device device() const { return tools_.torch_device; }
  DType dtype() const { return dtype_; }
  const TrustedKernels& trusted() const { return tools_.trusted; }
  HostRing& ring() const { return tools_.ring; }

  // These are uninitialized.
  at::Tensor New(int64_t rows, int64_t width) { return New({rows, width}, ScalarTypeOf(dtype_)); }
  at::Tensor New(at::IntArrayRef sizes, at::ScalarType type);
  // For a tensor that ATen has made, before a kernel uses it.
  at::Tensor Hold(at::Tensor tensor);

  // As bytes.
  template <typename Element>
  at::Tensor Upload(const std::vector<Element>& elements) {
    return Upload(std::as_bytes(std::span(elements)));
  }
  at::Tensor Upload(std::span<const std::byte> bytes);
  // In the activations' type.
  at::Tensor UploadRows(std::span<const float> values, int64_t width);
  // Queues a copy of a whole tensor, which is widened into `to` by the ring's next Await() at the latest.
  void Download(const at::Tensor& x, float* to);

  template <typename Arguments>
  void Launch(gpu::KernelId kernel, const std::array<int64_t, 3>& blocks, const Arguments& arguments) {
    Launch({kernel.number(),
            {static_cast<uint32_t>(blocks[0]), static_cast<uint32_t>(blocks[1]),
             static_cast<uint32_t>(blocks[2])},
            std::as_bytes(std::span(&arguments, 1))});
  }
  void Flush();

 private:
  void Launch(const KernelLaunch& launch);

  GpuTools& tools_;
  const DType dtype_;
  const bool defers_;
  std::vector<c10::Storage> held_;
  int64_t new_bytes_ = 0;  // Held since the last Flush().
};

// A matrix or a vector as kernels take it. Its columns lie side by side. It is absent if the tensor is
// undefined.
gpu::Values ValuesOf(const at::Tensor& x, int64_t first_row = 0);

template <typename Element>
Element* ElementsOf(const at::Tensor& bytes) {
  return static_cast<Element*>(bytes.data_ptr());
}

// The kernels count in 32 bits, which hold any one dimension.
constexpr int32_t Count(int64_t value) { return static_cast<int32_t>(value); }

}  // namespace ballast
