#pragma once

#include <ATen/core/Tensor.h>

#include "core/formats/encoding.h"
#include "core/weights/weight_slice.h"

namespace ballast {

// The lines of a slice on a GPU, in a planar encoding, as f32: [line][width]. While it works it takes up to
// 32 bytes for each value.
at::Tensor DecodePlanarOnGpu(const Encoding& encoding, int64_t width, const WeightSlice& slice,
                             c10::Device device);

}  // namespace ballast
