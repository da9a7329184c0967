#include "core/torch/gpu/gpu_warm_up.h"

#include <ATen/Context.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "core/torch/views.h"

namespace ballast {
namespace {

void RunProducts(const at::TensorOptions& options, int64_t side) {
  // cuBLAS has kernels of their own for few tokens, and for sizes that are not aligned.
  for (const int64_t width : {side, side - 2, side - 1}) {
    const at::Tensor weights = at::zeros({width, width}, options);
    for (const int64_t tokens : {1, 2, 8, 33, 256}) {
      const at::Tensor x = at::zeros({tokens, width}, options);
      at::zeros({tokens, width}, options).addmm_(x, weights.t(), 0).addmm_(x, weights.t()).addmm_(x, weights);
    }
  }
}

void RunAttention(const at::TensorOptions& options, int64_t keys) {
  for (const int64_t size : {32, 64, 128}) {
    const at::Tensor queries = at::zeros({1, 1, 16, size}, options);
    const at::Tensor state = at::zeros({1, 1, keys, size}, options);
    at::scaled_dot_product_attention(queries, queries, queries, {}, 0, true);
    at::scaled_dot_product_attention(queries, queries, queries);
    at::scaled_dot_product_attention(queries, state, state);
    at::scaled_dot_product_attention(queries, state, state, at::zeros({16, keys}, options));
  }
}

void RunElementwise(const at::TensorOptions& options) {
  const at::Tensor x = at::zeros({8, 64}, options);
  const at::Tensor row = at::zeros({64}, options);
  at::rms_norm(at::layer_norm(x, {64}, row, row), {64}, row);
  at::gelu(at::silu(at::softplus(x))).sigmoid_().relu_().exp_().clamp_(0, 1).sum(1);
  at::constant_pad_nd(at::cat({x, x.flip(1)}), {0, 8}).triu_().tril_();
  x.add_(row).mul_(row).addcmul_(row, row).masked_fill_(x.ne(row), 0).to(at::kFloat).cpu();
}

// What a Tape and its loss launch, beside that. Products are in f32 or bf16, and all else is in f32.
void RunTuning(const at::TensorOptions& options) {
  const at::Tensor x = at::zeros({32, 64}, options);
  const at::Tensor column = x.mean(1, true).rsqrt_().log();
  at::maximum(column, column);
  x.narrow(1, 0, 8).mul(2);
  x.add_(x.to(at::kBFloat16));
  at::silu_backward(x, x);
  at::gelu_backward(x, x);
  at::gelu_backward(x, x, "tanh");
  // There are kernels for few indexes and for many,
  for (const int64_t count : {2, 32}) {
    const at::Tensor indexes = at::zeros({count}, options.dtype(at::kLong));
    for (const at::Tensor& rows : {x, x.narrow(1, 0, 7), x.view(-1)}) {
      const at::Tensor chosen = rows.index_select(0, indexes);
      rows.index_add_(0, indexes, chosen).index_copy_(0, indexes, chosen).index_fill_(0, indexes, 0);
    }
    for (const int64_t width : {7, 64})
      at::zeros({4, width}, options.dtype(at::kBFloat16)).index_select(0, indexes);
  }
  // and for each power of two of keys.
  for (int64_t keys = 1; keys <= 4096; keys *= 2) {
    const at::Tensor weights = at::zeros({2, keys}, options).softmax(1);
    at::_softmax_backward_data(weights, weights, 1, at::kFloat);
  }
}

}  // namespace

void ConfigureGpuKernels(bool tf32) {
  at::globalContext().setAllowTF32CuBLAS(tf32);
  // cuDNN loads hundreds of MiB of its parts at the first convolution, and keeps a plan for each shape, all
  // outside any budget. Without it convolutions are products, which follow that one setting.
  at::globalContext().setUserEnabledCuDNN(false);
  at::globalContext().setSDPUseCuDNN(false);
}

void WarmUp(Accelerator& gpu) {
  const at::TensorOptions options{c10::Device(gpu.traits().torch_device)};
  const int64_t side = std::clamp<int64_t>(gpu.traits().slice_bytes / 32768, 32, 1024);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    RunProducts(options.dtype(ScalarTypeOf(dtype)), side);
    RunAttention(options.dtype(ScalarTypeOf(gpu.traits().AttentionType(dtype))), 2 * side);
    RunElementwise(options.dtype(ScalarTypeOf(dtype)));
  }
  RunTuning(options);
}

}  // namespace ballast
