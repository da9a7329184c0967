#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/formats/quantized.h"
#include "core/nn/network.h"
#include "core/weights/device_weights.h"

namespace ballast {

// A slice of a matrix on a GPU. Only the sources of folders that use LibTorch include this.
struct DeviceSlice {
  // Calls visit(first, rows) for runs of its outputs, or of its inputs if it is input-major, as `type`. A
  // slice that is stored so is one view of its buffer; any other is expanded a piece at a time.
  void ForEachPiece(at::ScalarType type, const std::function<void(int64_t, const at::Tensor&)>& visit) const;

  const Buffer& buffer;
  c10::Device device;
  const DeviceWeights::Slice& slice;
  const LinearSpec& linear;
  MatrixFormat format;
};

}  // namespace ballast
