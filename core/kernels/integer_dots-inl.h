// What the integer kernels share: rounding activations, and dot products of bytes.

#if defined(BALLAST_KERNELS_INTEGER_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_INTEGER_DOTS_INL
#undef BALLAST_KERNELS_INTEGER_DOTS_INL
#else
#define BALLAST_KERNELS_INTEGER_DOTS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

inline constexpr hn::Repartition<int32_t, Tag> kInts;
inline constexpr hn::Repartition<int16_t, Tag> kShorts;
inline constexpr hn::Repartition<int8_t, Tag> kSignedBytes;
inline constexpr hn::Repartition<uint8_t, Tag> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Shorts = hn::Vec<decltype(kShorts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

// The largest magnitude. It is not a number if any value is not finite, so that the product is not either.
HWY_INLINE float Magnitude(const float* x, int64_t size) {
  Vector top = hn::Zero(kTag);
  Vector poison = hn::Zero(kTag);
  ForEachVector(size, [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector value = LoadWide(x + at, count);
    top = hn::Max(top, hn::Abs(value));
    poison = hn::MulAdd(value, hn::Zero(kTag), poison);
  });
  return std::max(hn::ReduceMax(kTag, top), 1e-30F) + hn::ReduceSum(kTag, poison);
}

// Returns the sum of what it wrote.
template <typename T>
HWY_INLINE Ints Round(const float* x, int64_t size, float factor, T* to) {
  Ints sum = hn::Zero(kInts);
  ForEachVector(size, [&](int64_t at, int64_t count) HWY_ATTR {
    const Ints value = hn::NearestInt(hn::Mul(LoadWide(x + at, count), hn::Set(kTag, factor)));
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, Tag>(), value), hn::Rebind<T, Tag>(), to + at);
    sum = hn::Add(sum, value);
  });
  return sum;
}

// AddQuads() adds the products of each lane's four unsigned weights and four signed inputs to a partial sum,
// and Total() makes 32 bits of that. Without an instruction for this, a partial sum is two halves of 16 bits,
// so it holds only QuadsInSum() of them, for weights up to `largest`.
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
// Arm's instruction takes its weights as signed, so they must be under 128 unless that is what they are.
inline constexpr bool kHasSignedDot = HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON;
inline constexpr bool kHasWideSums = kHasVnni || kHasSignedDot;

HWY_INLINE Ints AddQuads(Bytes weights, Ints x, Ints sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  return hn::SumOfMulQuadAccumulate(kInts, weights, hn::BitCast(kSignedBytes, x), sum);
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  // Highway has it only in a target that needs bf16 too, which Graviton 2, Apple's M1 and the Raspberry Pi 5
  // lack. instruction_sets.cc keeps this target from CPUs that do not have it.
  asm(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(weights.raw), "w"(x.raw));
  return sum;
#else
  return hn::BitCast(kInts,
                     hn::Add(hn::BitCast(kShorts, sum),
                             hn::SatWidenMulPairwiseAdd(kShorts, weights, hn::BitCast(kSignedBytes, x))));
#endif
}

HWY_INLINE Ints Total(Ints sum) {
  if constexpr (kHasWideSums) return sum;
  return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::Set(kShorts, 1));
}

constexpr int64_t QuadsInSum(uint32_t largest) {
  return kHasWideSums ? 1 << 10 : std::bit_floor(32767 / (2 * 127 * largest));
}

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
