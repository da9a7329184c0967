// Times Ballast's matrix kernels beside ATen's, on weights too large for the CPU's caches.

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/rand.h>

#include <algorithm>
#include <functional>
#include <iostream>

#include "core/base/format.h"
#include "core/base/units.h"
#include "core/cpu/cpu_product.h"
#include "core/cpu/warm_up.h"
#include "core/engine/engine.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/matmul.h"
#include "core/os/system_limits.h"
#include "tests/support/random_blocks.h"

namespace ballast {
namespace {

constexpr int64_t kInputs = 2048;
constexpr int64_t kOutputs = 2048;

// The best of a few sweeps over all the matrices, in seconds for each.
double Time(const at::Tensor& weights, const std::function<void(const at::Tensor&)>& multiply) {
  double best = 1e9;
  for (int sweep = 0; sweep < 3; ++sweep) {
    const Clock::time_point start = Clock::now();
    const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
    int64_t done = 0;
    for (; done < weights.size(0) && elapsed() < 0.5; ++done) multiply(weights[done]);
    best = std::min(best, elapsed() / static_cast<double>(done));
  }
  return best;
}

void Compare(DType dtype, at::ScalarType type) {
  const at::Tensor weights = at::rand({128 / SizeOf(dtype), kOutputs, kInputs}).to(type);
  for (const int64_t tokens : {1, 2, 4, 8, 12, 16, 32, 256}) {
    const at::Tensor x = at::rand({tokens, kInputs});
    const at::Tensor y = at::rand({tokens, kOutputs});
    const auto product = [&](const at::Tensor& matrix) {
      return Product{{x.data_ptr<float>(), tokens, kInputs, kInputs},
                     {y.data_ptr<float>(), tokens, kOutputs, kOutputs},
                     static_cast<const std::byte*>(matrix.data_ptr()),
                     dtype,
                     false,
                     true};
    };
    const at::Tensor storage = at::rand({PackedInput::Floats(product(weights).x)});
    const at::Tensor narrow = x.to(type);
    const double streaming =
        Time(weights, [&](const at::Tensor& matrix) { MultiplyStreaming(product(matrix)); });
    const double packed = Time(weights, [&](const at::Tensor& matrix) {
      MultiplyPacked(product(matrix), PackedInput(product(matrix).x, storage.data_ptr<float>()), 0);
    });
    const double aten = Time(weights, [&](const at::Tensor& matrix) { at::linear(narrow, matrix); });
    const double chosen = Time(weights, [&](const at::Tensor& matrix) {
      const Product p = product(matrix);
      CpuProduct(p.x, p.y, Encoding::Of(dtype), {.overwrite = true, .bf16 = BestBf16Products()})
          .AddSlice(0, kOutputs, p.weights);
    });
    const double giga = 2e-9 * static_cast<double>(tokens * kInputs * kOutputs);
    std::cout << Format("{:>5} {:>7} {:>10.1f} {:>8.1f} {:>8.1f} {:>8.1f} {:>12.2f} {:>13.1f}\n",
                        NameOf(dtype), tokens, giga / streaming, giga / packed, giga / chosen, giga / aten,
                        aten / chosen,
                        1e-9 * static_cast<double>(kInputs * kOutputs * SizeOf(dtype)) / chosen);
  }
}

// GGUF's types, for decoding one token, for a batch and for a prompt.
void TimeBlocks(const BlockTypeShape& shape) {
  const Encoding& encoding = Encoding::Of(shape.type);
  const int64_t bytes = encoding.Bytes(kOutputs, kInputs);
  const at::Tensor line = at::empty({encoding.RowBytes(kInputs)}, at::kByte);
  FillWithBlocks(shape.type, {static_cast<std::byte*>(line.data_ptr()), static_cast<size_t>(line.numel())});
  const at::Tensor weights = line.repeat({512 * kMiB / bytes, kOutputs});
  const auto time = [&](int64_t tokens) {
    const at::Tensor x = at::rand({tokens, kInputs});
    const at::Tensor y = at::rand({tokens, kOutputs});
    return Time(weights, [&](const at::Tensor& matrix) {
      CpuProduct({x.data_ptr<float>(), tokens, kInputs, kInputs},
                 {y.data_ptr<float>(), tokens, kOutputs, kOutputs}, encoding, {.overwrite = true})
          .AddSlice(0, kOutputs, static_cast<const std::byte*>(matrix.data_ptr()));
    });
  };
  constexpr double kGiga = 2e-9 * kInputs * kOutputs;
  std::cout << Format("{:>6} {:>14.1f} {:>11.1f} {:>13.1f}\n", shape.name,
                      1e-9 * static_cast<double>(bytes) / time(1), 8 * kGiga / time(8),
                      256 * kGiga / time(256));
}

}  // namespace

}  // namespace ballast

int main() {
  using ballast::DType;
  ballast::Engine::PrepareProcess();
  ballast::WarmUp(ballast::ReadCpuCount(), ballast::Bf16Products::kWidened);
  std::cout << ballast::AvailableInstructionSets()[0] << ", " << ballast::ReadCpuCount()
            << " threads, GFLOP/s\n"
            << "dtype  tokens  streaming   packed   chosen     ATen  ours / ATen  weights GB/s\n";
  ballast::Compare(DType::kBF16, at::kBFloat16);
  ballast::Compare(DType::kF16, at::kHalf);
  ballast::Compare(DType::kF32, at::kFloat);
  std::cout << "\n  type  1 token, GB/s  8, GFLOP/s  256, GFLOP/s\n";
  std::ranges::for_each(ballast::kBlockShapes, ballast::TimeBlocks);
}
