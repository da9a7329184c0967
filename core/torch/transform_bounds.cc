#include "core/torch/transform_bounds.h"

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/memory/heap/heap_meter.h"

namespace ballast {
namespace {

bool HasOnlySmallFactors(int64_t length) {
  for (const int64_t factor : {2, 3, 5, 7, 11, 13}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

// In complex numbers, for `rows` signals of `length`: the network's tables, and a buffer for each thread. The
// multiples are just above the most that MKL was measured to take.
int64_t TransformScratch(int64_t length, int64_t rows) {
  const int64_t buffers = rows > 1 ? std::min<int64_t>(rows, at::get_num_threads()) : 0;
  if (HasOnlySmallFactors(length)) return SaturatingMul(length, 3 + buffers);
  // Bluestein's algorithm pads it to a power of two that holds it twice.
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  return SaturatingMul(padded / 8, 24 + 9 * std::max<int64_t>(buffers - 1, 0)) + 2 * length;
}

// Each takes the signal and its dimensions first. One with real results takes their length fourth.
int64_t TransformBytes(c10::ArrayRef<c10::IValue> arguments, bool to_real) {
  const at::Tensor& signal = arguments[0].toTensor();
  if (!signal.is_cpu() || signal.numel() == 0) return 0;
  const c10::ArrayRef<c10::IValue> dimensions = arguments[1].toListRef();
  int64_t numbers = 0;
  for (const c10::IValue& dimension : dimensions) {
    const int64_t given = signal.size(dimension.toSymInt().expect_int());
    const int64_t length =
        to_real && &dimension == &dimensions.back() ? arguments[3].toSymInt().expect_int() : given;
    numbers = std::min(
        numbers + TransformScratch(std::clamp<int64_t>(length, 1, kSaturated), signal.numel() / given),
        kSaturated);
  }
  constexpr int64_t kFixedBytes = 4 * kMiB;
  return kFixedBytes + SaturatingMul(numbers, signal.element_size() * (signal.is_complex() ? 1 : 2));
}

void RunBoundedTransform(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) {
  const HeapCushion cushion(TransformBytes(torch::jit::last(*stack, handle.schema().arguments().size()),
                                           handle.schema().name() == "aten::_fft_c2r"));
  handle.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), stack);
}

}  // namespace

void BoundTransforms() {
  // Every call passes this key, just before the device's own kernel, and only factories have one there.
  static torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__,
                                __LINE__);
  for (const char* name :
       {"_fft_r2c", "_fft_r2c.out", "_fft_c2r", "_fft_c2r.out", "_fft_c2c", "_fft_c2c.out"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<RunBoundedTransform>());
}

}  // namespace ballast
