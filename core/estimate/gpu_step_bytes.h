#pragma once

#include <cstdint>

#include "core/base/kv_type.h"
#include "core/kernels/scan_spec.h"
#include "core/nn/network.h"
#include "core/nn/step_size.h"

namespace ballast {

// What a step on a GPU takes, whichever of Ballast's own kernels are in use. It needs no LibTorch, so the
// estimator can ask too.

struct GpuPrecision {
  DType attention = DType::kF32;  // What attention computes in, which is at least as wide as the rest.
  KvType kv = KvType::kF32;
  int64_t expanded_weights = 0;  // The most that are held at once in another type than they are stored in.
};

struct GpuStepBytes {
  GpuStepBytes(const Network& network, const GpuPrecision& precision, const StepShape& step);

  int64_t on_gpu = 0;
  int64_t on_host = 0;
};

// What sinks add to a head on a GPU. They need one column, but its kernels take multiples of 8.
inline constexpr int64_t kSinkColumns = 8;

}  // namespace ballast
