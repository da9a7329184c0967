#include "core/torch/gpu/row_checks.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/kernels/sampling.h"
#include "core/torch/aten_layers.h"
#include "core/torch/aten_reordering.h"
#include "core/torch/gpu/aten_experts.h"
#include "core/torch/gpu/aten_ops.h"
#include "core/torch/gpu/kernel_experts.h"
#include "core/torch/gpu/kernel_products.h"
#include "core/torch/gpu/kernel_rows.h"
#include "core/torch/gpu/kernel_shortlists.h"

namespace ballast {
namespace {

constexpr int64_t kCheckedLines = 22;
constexpr int64_t kCheckedWidth = 1280;

std::vector<std::byte> RandomRows(CheckBench& bench, const Matrix& matrix) {
  std::vector<std::byte> bytes(matrix.bytes());
  const Encoding& encoding = *matrix.encoding;
  if (const DType* dtype = encoding.plain()) {
    const std::vector<float> values = bench.RandomFloats(matrix.lines * matrix.width);
    Narrow(values.data(), std::ssize(values), *dtype, bytes.data());
    return bytes;
  }
  // Any f16 that lies on two bytes is then under 1/128, wherever the scales are, so no weight is large.
  const bool has_exponents = &encoding == &Encoding::Of(BlockType::kMxfp4);
  for (int64_t at = 0; at < std::ssize(bytes); ++at) {
    const auto random = static_cast<uint8_t>(bench.dice()() >> 8);
    bytes[at] = static_cast<std::byte>(at % 2 == 1 && !has_exponents ? random & 0x9F : random);
    if (has_exponents && at % encoding.block_bytes == 0) bytes[at] = static_cast<std::byte>(120 + random % 4);
  }
  return bytes;
}

// A random matrix on the device, and its lines as ATen decodes them.
struct CheckedMatrix {
  CheckedMatrix(CheckBench& bench, const Encoding& encoding)
      : matrix{.encoding = &encoding, .lines = kCheckedLines, .width = kCheckedWidth} {
    const Buffer& buffer = bench.BufferOf(RandomRows(bench, matrix));
    slice = {.rows = matrix.rows(), .data = buffer.data(), .buffer = &buffer};
    ForEachGpuPiece(matrix, matrix.lines, slice, bench.step().device(), at::kFloat,
                    [this](int64_t /*first*/, const at::Tensor& all) { lines = all; });
  }

  Matrix matrix;
  WeightSlice slice;
  at::Tensor lines;
};

at::Tensor Wide(const at::Tensor& x) { return x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true); }

}  // namespace

// Each type of activations has its own count of tokens, so that every size of the kernel runs.
void CheckProduct(CheckBench& bench, const Encoding& encoding) {
  const int64_t tokens = std::array{8, 3, 1}[static_cast<size_t>(bench.step().dtype())];
  CheckedMatrix weights(bench, encoding);
  weights.matrix.line_order = {.first = 2, .groups = 3, .major = 2, .minor = 3};
  const ProductInput input{bench.Random(tokens, kCheckedWidth), 1e-5F, bench.RandomVector(kCheckedWidth)};
  const at::Tensor bias = bench.RandomVector(kCheckedLines, -0.1F, 0.1F);
  const at::Tensor y = bench.Random(tokens, kCheckedLines);

  const at::Tensor normal =
      NormalizeTensor(Wide(input.x), {.width = kCheckedWidth, .epsilon = 1e-5F}, Wide(input.norm_weight), {});
  const at::Tensor expected = Wide(y);
  RestoreColumns(normal.mm(weights.lines.t()), weights.matrix.line_order, expected, /*overwrite=*/true);
  expected.add_(Wide(bias)).mul_(Wide(y).sigmoid());

  ProductLaunches launches(bench.step(), input, {gpu::Outcome::kGate, ActivationFunction::kSigmoid});
  launches.Add(weights.matrix, weights.slice, {0, tokens, kCheckedLines, ValuesOf(y), ValuesOf(bias)});
  launches.Launch();
  bench.Compare(y, expected);
}

void CheckExpansion(CheckBench& bench, const Encoding& encoding) {
  const CheckedMatrix weights(bench, encoding);
  ExpandPieces(bench.step(), weights.matrix, kCheckedLines, weights.slice, ScalarTypeOf(bench.step().dtype()),
               [&](int64_t /*first*/, const at::Tensor& lines) { bench.Compare(lines, weights.lines); });
}

void CheckNorm(CheckBench& bench) {
  for (const NormSpec& norm :
       {NormSpec{.width = 1100, .epsilon = 1e-5F, .centred = true},
        NormSpec{.width = 550, .epsilon = 1e-5F, .groups = 2}, NormSpec{.width = 44, .epsilon = 1e-5F}}) {
    const at::Tensor x = bench.Random(2, 1100, 0, 2);
    const at::Tensor weight = bench.RandomVector(norm.width * norm.groups);
    const at::Tensor bias = norm.centred ? bench.RandomVector(norm.width) : at::Tensor();
    const at::Tensor expected = NormalizeTensor(x, norm, weight, bias);
    LaunchNorm(bench.step(), x, x, norm, weight, bias);
    bench.Compare(x, expected);
  }
}

void CheckElementwise(CheckBench& bench) {
  const at::Tensor other = bench.Random(2, 1100);
  const auto check = [&](const ElementwiseWork& work, const auto& combine) {
    const at::Tensor x = bench.Random(2, 1100);
    const at::Tensor expected = x.mul(work.scale);
    ActivateInPlace(expected, work.function);
    LaunchElementwise(bench.step(), x, work);
    bench.Compare(x, combine(expected));
  };
  using enum ActivationFunction;
  for (const ActivationFunction function : {kSilu, kGelu, kGeluTanh, kQuickGelu, kRelu, kTanh, kSigmoid})
    check({3, function, gpu::Operand::kFactor, other}, [&](const at::Tensor& x) { return x.mul(other); });
  check({.role = gpu::Operand::kTerm, .other = other}, [&](const at::Tensor& x) { return x.add(other); });
  check({.role = gpu::Operand::kGateOfRow, .other = other},
        [&](const at::Tensor& x) { return x.mul(other.narrow(1, 0, 1).sigmoid()); });
}

void CheckSelection(CheckBench& bench) {
  const at::Tensor x = bench.Random(3, 1100);
  bench.Compare(LaunchSelect(bench.step(), x, std::array{2, 0}),
                at::cat({x.narrow(0, 2, 1), x.narrow(0, 0, 1)}));
  const std::array<int64_t, 3> parts = {5, 4, 2};
  bench.Compare(LaunchDeinterleave(bench.step(), x, parts), DeinterleaveTensor(x, parts));
}

void CheckExpertGate(CheckBench& bench) {
  const LinearSpec down{.inputs = 1100};
  for (const ExpertsSpec& spec :
       {ExpertsSpec{.down = down}, ExpertsSpec{.down = down, .clamp = 2, .interleaved = true}}) {
    const at::Tensor both = bench.Random(2, 2 * down.inputs, -3, 3);
    const at::Tensor found = bench.step().New(2, down.inputs);
    LaunchExpertGate(bench.step(), spec, both, found);
    bench.Compare(found, ActivateExperts(spec, both));
  }
}

void CheckExpertSum(CheckBench& bench) {
  const at::Tensor results = bench.Random(4, 1100);
  const at::Tensor sums = LaunchExpertSum(bench.step(), results, {3, 0, 1, 2}, {0.75, 0.25, 1, -0.5}, 2).sums;
  bench.Compare(sums[0], results[3].mul(0.75).add(results[0], 0.25));
  bench.Compare(sums[1], results[1].add(results[2], -0.5));
}

// It stands in for the host's sampler. What is compared is which logits each of the two keeps.
void CheckShortlist(CheckBench& bench) {
  constexpr int64_t kVocabulary = 5003;
  GpuStep& step = bench.step();
  const at::Tensor logits = bench.Random(1, kVocabulary);
  const Shortlist list{.named = {7, 4000}, .highest = 40};
  std::vector<float> expected(kVocabulary);
  std::vector<float> found(kVocabulary);
  step.Download(logits, expected.data());
  DownloadShortlisted(step, logits, {&list, 1}, found.data());
  step.ring().Await();

  std::vector<float> others = expected;
  for (const int32_t id : list.named) others[id] = -HUGE_VALF;
  std::vector<int32_t> kept = HighestFew(others, list.highest);
  kept.insert(kept.end(), list.named.begin(), list.named.end());
  for (int32_t id = 0; id < kVocabulary; ++id) {
    found[id] = std::max(found[id], -2.0F);
    if (std::ranges::count(kept, id) == 0) expected[id] = -2;
  }
  bench.Compare(step.UploadRows(found, kVocabulary), step.UploadRows(expected, kVocabulary));
}

// The run is launched one by one, then made a graph, and then that is used again.
void CheckGraphs(CheckBench& bench) {
  const at::Tensor x = bench.Random(2, 1100);
  const at::Tensor term = bench.Random(2, 1100);
  const at::Tensor expected = Wide(x);
  for (int round = 0; round < 3; ++round) {
    for (const float scale : {1.0F, -1.0F, 0.5F, 2.0F}) {
      LaunchElementwise(bench.step(), x, {.scale = scale, .role = gpu::Operand::kTerm, .other = term});
      expected.mul_(scale).add_(Wide(term));
    }
    bench.Compare(x, expected);
  }
}

}  // namespace ballast
