#pragma once

// Tensors over memory that they do not own. Only core/torch's sources include this.

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <span>

#include "core/base/dtype.h"
#include "core/device/accelerator.h"

namespace ballast {

inline at::ScalarType ScalarTypeOf(DType dtype) {
  if (dtype == DType::kF32) return at::kFloat;
  return dtype == DType::kF16 ? at::kHalf : at::kBFloat16;
}

inline DType DTypeOf(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return DType::kF32;
  return x.scalar_type() == at::kHalf ? DType::kF16 : DType::kBF16;
}

inline std::byte* DataOf(const at::Tensor& x) { return static_cast<std::byte*>(x.data_ptr()); }

// Of any address on a device.
inline at::Tensor BytesAt(const std::byte* data, int64_t bytes, c10::Device device) {
  return at::for_blob(const_cast<std::byte*>(data), {bytes})
      .options(at::TensorOptions(device).dtype(at::kByte))
      .target_device(device)
      .make_tensor();
}

// `offset` is in bytes, and a whole number of elements.
inline at::Tensor ViewOf(const Buffer& buffer, c10::Device device, int64_t offset, at::IntArrayRef sizes,
                         at::ScalarType type) {
  return at::for_blob(buffer.data(), sizes)
      .storage_offset(offset / static_cast<int64_t>(at::elementSize(type)))
      .options(at::TensorOptions(device).dtype(type))
      .target_device(device)
      .make_tensor();
}

// Of the host's memory.
template <typename Element>
at::Tensor ViewOf(std::span<Element> elements) {
  using Plain = std::remove_const_t<Element>;
  using Scalar = std::conditional_t<std::is_same_v<Plain, std::byte>, uint8_t, Plain>;
  return at::from_blob(const_cast<Plain*>(elements.data()), {std::ssize(elements)},
                       c10::CppTypeToScalarType<Scalar>::value);
}

}  // namespace ballast
