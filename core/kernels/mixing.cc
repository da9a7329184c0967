#include "core/kernels/mixing.h"

#include <algorithm>
#include <atomic>

#include "core/base/arithmetic.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/mixing.cc"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector ClampedSwiGlu(Vector gate, Vector factor, float limit) {
  constexpr float kSlope = 1.702F;
  const Vector one = hn::Set(kTag, 1);
  const Vector most = hn::Set(kTag, limit);
  // Unlike Min(), this keeps a value that is not a number.
  const auto capped = [&](Vector value) HWY_ATTR { return hn::IfThenElse(hn::Gt(value, most), most, value); };
  gate = capped(gate);
  factor = hn::Neg(capped(hn::Neg(capped(factor))));
  const Vector gated = hn::Div(gate, hn::Add(one, ClampedExp(hn::Mul(gate, hn::Set(kTag, -kSlope)))));
  return hn::Mul(gated, hn::Add(factor, one));
}

void ActivatePairs(const Rows& x, float limit, bool interleaved) {
  const int64_t half = x.width / 2;
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    // Each result is written behind what is still to be read.
    ForEachVector(half, [&](int64_t at, int64_t count) HWY_ATTR {
      float* out = x[row] + at;
      if (!interleaved) {
        Store(ClampedSwiGlu(LoadWide(out, count), LoadWide(out + half, count), limit), out, count);
        return;
      }
      const float* pairs = x[row] + 2 * at;
      const Vector low = LoadWide(pairs, 2 * count);
      const Vector high = 2 * count > kLanes ? LoadWide(pairs + kLanes, 2 * count - kLanes) : hn::Zero(kTag);
      Store(ClampedSwiGlu(hn::ConcatEven(kTag, high, low), hn::ConcatOdd(kTag, high, low), limit), out,
            count);
    });
  });
}

int64_t AddRows(const Rows& x, std::span<const int32_t> targets, std::span<const float> weights,
                const Rows& sum) {
  constexpr int64_t kLeastElementsToShare = 32 << 10;
  // Threads share the columns, since rows may have the same target.
  const int64_t parts = x.count * x.width < kLeastElementsToShare ? 1 : ComputeThreads();
  const int64_t columns = RoundUp(CeilDiv(x.width, parts), 16);
  std::atomic<int64_t> faulty = -1;
  ParallelFor(CeilDiv(x.width, columns), [&](int64_t task) HWY_ATTR {
    const int64_t first = task * columns;
    for (int64_t row = 0; row < x.count; ++row) {
      const Vector weight = hn::Set(kTag, weights[row]);
      float* to = sum[targets[row]] + first;
      Vector poison = hn::Zero(kTag);
      ForEachVector(std::min(columns, x.width - first), [&](int64_t at, int64_t count) HWY_ATTR {
        const Vector value = LoadWide(x[row] + first + at, count);
        poison = hn::Add(poison, hn::Mul(value, hn::Zero(kTag)));
        Store(hn::MulAdd(value, weight, LoadWide(to + at, count)), to + at, count);
      });
      if (!hn::AllFalse(kTag, hn::IsNaN(poison))) faulty = row;
    }
  });
  return faulty;
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(ActivatePairs);
HWY_EXPORT(AddRows);

void ActivateClamped(const Rows& x, float limit, bool interleaved) {
  HWY_DYNAMIC_DISPATCH(ActivatePairs)(x, limit, interleaved);
}

int64_t AddWeighted(const Rows& x, std::span<const int32_t> targets, std::span<const float> weights,
                    const Rows& sum) {
  return HWY_DYNAMIC_DISPATCH(AddRows)(x, targets, weights, sum);
}

}  // namespace ballast
#endif
