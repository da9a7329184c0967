#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "core/state/state_block.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// One round of one kernel's check, with activations of one type: its inputs, and its results beside ATen's.
class CheckBench {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every start makes the same checks.
  CheckBench(GpuTools& tools, MemoryManager& memory, DType dtype, bool defers)
      : tools_(tools), memory_(memory), step_(tools, dtype, defers) {}
  CheckBench(const CheckBench&) = delete;
  CheckBench& operator=(const CheckBench&) = delete;
  // Waits for the device, so that its memory can be freed.
  ~CheckBench();

  GpuTools& tools() { return tools_; }
  GpuStep& step() { return step_; }
  std::minstd_rand& dice() { return dice_; }

  // From `least` to `most`.
  std::vector<float> RandomFloats(int64_t count, float least = -1, float most = 1);
  at::Tensor Random(int64_t rows, int64_t width, float least = -1, float most = 1) {
    return step_.UploadRows(RandomFloats(rows * width, least, most), width);
  }
  at::Tensor RandomVector(int64_t width, float least = -1, float most = 1) {
    return Random(1, width, least, most)[0];
  }

  // These last as long as it does.
  const Buffer& BufferOf(std::span<const std::byte> bytes);
  BlockPtr NewBlock(const BlockShape& shape);

  void Compare(const at::Tensor& found, const at::Tensor& expected);
  // Whether all that it has compared agree. It asks the device for one byte.
  bool Verdict();

 private:
  GpuTools& tools_;
  MemoryManager& memory_;
  std::vector<BufferPtr> buffers_;
  std::vector<BlockPtr> blocks_;
  GpuStep step_;
  std::minstd_rand dice_;
  at::Tensor agree_;
};

}  // namespace ballast
