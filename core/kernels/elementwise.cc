#include "core/kernels/elementwise.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/base/arithmetic.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/elementwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector Constant(float value) { return hn::Set(kTag, value); }

// x * sigmoid(gate)
HWY_INLINE Vector Gated(Vector x, Vector gate) {
  return hn::Div(x, hn::Add(Constant(1), ClampedExp(hn::Neg(gate))));
}

// With erfc from Abramowitz and Stegun, 7.1.26, whose error is under 1.5e-7.
HWY_INLINE Vector Gelu(Vector x) {
  const Vector z = hn::Mul(hn::Abs(x), Constant(std::numbers::sqrt2_v<float> / 2));
  const Vector t = hn::Div(Constant(1), hn::MulAdd(z, Constant(0.3275911F), Constant(1)));
  Vector series = Constant(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, Constant(term));
  }
  const Vector tail =
      hn::Mul(hn::Mul(series, hn::Mul(t, Constant(0.5F))), ClampedExp(hn::Neg(hn::Mul(z, z))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Constant(0)), tail, hn::Sub(Constant(1), tail)));
}

HWY_INLINE Vector Apply(ActivationFunction function, Vector x) {
  constexpr float kTanhScale = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  switch (function) {
    case ActivationFunction::kSilu:
      return Gated(x, x);
    case ActivationFunction::kGelu:
      return Gelu(x);
    case ActivationFunction::kGeluTanh:  // (1 + tanh(u)) / 2 is sigmoid(2u).
      return Gated(
          x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), Constant(kTanhScale * 0.044715F), Constant(kTanhScale))));
    case ActivationFunction::kQuickGelu:
      return Gated(x, hn::Mul(x, Constant(1.702F)));
    case ActivationFunction::kTanh:
      return hn::Sub(Gated(Constant(2), hn::Add(x, x)), Constant(1));
    case ActivationFunction::kSigmoid:
      return Gated(Constant(1), x);
    case ActivationFunction::kIdentity:
      return x;
    case ActivationFunction::kRelu:
      break;
  }
  return hn::ZeroIfNegative(x);
}

void ActivateAll(const Rows& x, ActivationFunction function, const Rows* factor) {
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    ForEachVector(x.width, [&](int64_t at, int64_t count) HWY_ATTR {
      const Vector value = Apply(function, LoadWide(x[row] + at, count));
      Store(factor == nullptr ? value : hn::Mul(value, LoadWide((*factor)[row] + at, count)), x[row] + at,
            count);
    });
  });
}

void NormalizeRun(const float* x, int64_t width, const float* weight, const float* bias, float epsilon,
                  bool centred, float* out) {
  Vector mean = hn::Zero(kTag);
  if (centred) {
    ForEachVector(width,
                  [&](int64_t at, int64_t count) HWY_ATTR { mean = hn::Add(mean, LoadWide(x + at, count)); });
    mean = Constant(hn::ReduceSum(kTag, mean) / static_cast<float>(width));
  }
  Vector squares = hn::Zero(kTag);
  ForEachVector(width, [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector offset = hn::IfThenElseZero(hn::FirstN(kTag, count), hn::Sub(LoadWide(x + at, count), mean));
    squares = hn::MulAdd(offset, offset, squares);
  });
  const Vector scale =
      Constant(1 / std::sqrt(hn::ReduceSum(kTag, squares) / static_cast<float>(width) + epsilon));
  ForEachVector(width, [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector unit = hn::Mul(hn::Sub(LoadWide(x + at, count), mean), scale);
    const Vector shift = bias == nullptr ? hn::Zero(kTag) : LoadWide(bias + at, count);
    const Vector gain = weight == nullptr ? Constant(1) : LoadWide(weight + at, count);
    Store(hn::MulAdd(unit, gain, shift), out + at, count);
  });
}

void NormalizeAll(const Rows& x, int64_t width, const float* weight, const float* bias, float epsilon,
                  bool centred, const Rows& out) {
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    for (int64_t at = 0; at < x.width; at += width)
      NormalizeRun(x[row] + at, width, weight, bias, epsilon, centred, out[row] + at);
  });
}

void AddAll(const Rows& x, const Rows& addend) {
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    ForEachVector(x.width, [&](int64_t at, int64_t count) HWY_ATTR {
      Store(hn::Add(LoadWide(x[row] + at, count), LoadWide(addend[row] + at, count)), x[row] + at, count);
    });
  });
}

void RotateAll(const Rows& x, int64_t head_size, const Rows& angles) {
  const int64_t half = angles.width / 2;
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    for (float* head = x[row]; head < x[row] + x.width; head += head_size) {
      ForEachVector(half, [&](int64_t at, int64_t count) HWY_ATTR {
        const Vector cosine = LoadWide(angles[row] + at, count);
        const Vector sine = LoadWide(angles[row] + half + at, count);
        const Vector low = LoadWide(head + at, count);
        const Vector high = LoadWide(head + half + at, count);
        Store(hn::NegMulAdd(high, sine, hn::Mul(low, cosine)), head + at, count);
        Store(hn::MulAdd(low, sine, hn::Mul(high, cosine)), head + half + at, count);
      });
    }
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(ActivateAll);
HWY_EXPORT(NormalizeAll);
HWY_EXPORT(AddAll);
HWY_EXPORT(RotateAll);

void Normalize(const Rows& x, int64_t width, const float* weight, const float* bias, float epsilon,
               bool centred, const Rows& out) {
  HWY_DYNAMIC_DISPATCH(NormalizeAll)(x, width, weight, bias, epsilon, centred, out);
}

void Activate(const Rows& x, ActivationFunction function, const Rows* factor) {
  HWY_DYNAMIC_DISPATCH(ActivateAll)(x, function, factor);
}

void Add(const Rows& x, const Rows& addend) { HWY_DYNAMIC_DISPATCH(AddAll)(x, addend); }

void Rotate(const Rows& x, int64_t head_size, const Rows& angles) {
  HWY_DYNAMIC_DISPATCH(RotateAll)(x, head_size, angles);
}

}  // namespace ballast
#endif
