#include "core/torch/program/cushion.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

// Each takes its large blocks as tensors, from operator new or through MKL, if it takes any.
constexpr auto kRefusable = std::to_array<std::string_view>(
    {// Copies and lookups.
     "_to_copy", "cat", "embedding", "gather", "index", "index_select", "masked_fill", "nonzero", "pad",
     "repeat", "stack",
     // Reductions, norms and pools.
     "adaptive_avg_pool2d", "amax", "amin", "argmax", "argmin", "avg_pool2d", "batch_norm", "cumsum",
     "group_norm", "layer_norm", "log_softmax", "max", "max_pool2d", "mean", "min", "rms_norm", "softmax",
     "sum", "var",
     // Orderings.
     "_unique2", "argsort", "kthvalue", "median", "mode", "quantile", "sort", "topk", "unique_dim",
     // Products.
     "addmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose2d", "convolution", "einsum", "gru",
     "linear", "lstm", "matmul", "mm", "scaled_dot_product_attention",
     // Decompositions.
     "linalg_cholesky", "linalg_eig", "linalg_eigh", "linalg_eigvalsh", "linalg_inv", "linalg_lstsq",
     "linalg_qr", "linalg_svd"});

// An expanded tensor has more elements than its storage.
int64_t StoredBytes(const c10::IValue& value) {
  int64_t bytes = 0;
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) bytes += StoredBytes(item);
  } else if (value.isTensor() && value.toTensor().has_storage()) {
    const at::Tensor& tensor = value.toTensor();
    bytes = std::min(SaturatingMul(tensor.numel(), tensor.element_size()),
                     static_cast<int64_t>(tensor.storage().nbytes()));
  }
  return bytes;
}

}  // namespace

bool NeedsCushion(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  const bool views = std::ranges::any_of(schema.arguments(), [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && !argument.alias_info()->isWrite();
  });
  const bool makes_tensors = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType ||
           result.type()->kind() == c10::TypeKind::ListType;
  });
  const std::string_view name = std::string_view(schema.name()).substr(schema.name().rfind(':') + 1);
  const bool transforms =
      name.find("fft") != std::string_view::npos || name.ends_with("stft");  // They bound themselves.
  return makes_tensors && !transforms && !views && !handle.hasTag(at::Tag::pointwise) &&
         std::ranges::count(kRefusable, name) == 0;
}

int64_t CushionFor(const c10::Stack& arguments) {
  int64_t bytes = 0;
  for (const c10::IValue& argument : arguments) bytes += StoredBytes(argument);
  return 2 * bytes;
}

}  // namespace ballast
