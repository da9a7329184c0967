// What the kernels share. Highway compiles it once for each instruction set, hence the toggling guard.

#if defined(BALLAST_KERNELS_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_VECTORS_INL
#undef BALLAST_KERNELS_VECTORS_INL
#else
#define BALLAST_KERNELS_VECTORS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/kernels/parallel.h"
#include "core/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = hn::MaxLanes(Tag());

// Loads a vector of stored elements, at any alignment, as f32.
template <typename T>
HWY_INLINE Vector LoadWide(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kTag, from);
  } else {
    return hn::PromoteTo(kTag, hn::LoadU(hn::Rebind<T, Tag>(), from));
  }
}

// The same for `count` elements, up to a vector's, with zeros after them. It reads no further, since what
// follows may not be pinned.
template <typename T>
HWY_INLINE Vector LoadWide(const T* from, int64_t count) {
  if (count >= kLanes) return LoadWide(from);
  std::array<T, kLanes> padded{};
  std::memcpy(static_cast<void*>(padded.data()), from, count * sizeof(T));
  return LoadWide(padded.data());
}

// Calls visit(at, count) for each vector of `size` elements. The count is a constant in all but the last.
template <typename Visit>
HWY_INLINE void ForEachVector(int64_t size, const Visit& visit) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(at, kLanes);
  if (at < size) visit(at, size - at);
}

HWY_INLINE void Store(Vector value, float* to, int64_t count) {
  if (count >= kLanes) {
    hn::StoreU(value, kTag, to);
  } else {
    hn::StoreN(value, kTag, to, count);
  }
}

// Asks for what follows in a stream of weights that is read once. The L2 cache can wait for more lines than
// the L1, so it is asked further ahead.
HWY_INLINE void PrefetchStream(const void* at) {
  __builtin_prefetch(static_cast<const std::byte*>(at) + 512);
  __builtin_prefetch(static_cast<const std::byte*>(at) + 2048, 0, 2);
}

// Whether streams of floats or of tiles are read sooner with that. The prefetcher of AMD's Zen 3 keeps up
// with them by itself, and asking as well costs it up to a quarter of its speed.
HWY_INLINE bool StreamsWantPrefetch() {
#if HWY_TARGET == HWY_AVX2
  return __builtin_cpu_is("amd") == 0;
#else
  return true;
#endif
}

// Keeps the compiler from reordering a chain of integer sums, which would take more registers than there are.
template <typename V>
HWY_INLINE V Settled(V value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  auto raw = value.raw;
  asm("" : "+v"(raw));
  value.raw = raw;
#endif
  return value;
}

// Turns rows into columns. Each round moves one bit of a value's row to its lane.
HWY_INLINE void Transpose(std::array<Vector, kLanes>& square) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    const std::array<Vector, kLanes> before = square;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(kTag, before[i], before[i + kLanes / 2]);
      square[2 * i + 1] = hn::InterleaveWholeUpper(kTag, before[i], before[i + kLanes / 2]);
    }
  }
}

template <typename Body>
void ForEachRow(const Rows& x, const Body& body) {
  constexpr int64_t kTaskElements = 8192;
  const int64_t rows = CeilDiv(kTaskElements, x.width);
  ParallelFor(CeilDiv(x.count, rows), [&](int64_t task) HWY_ATTR {
    for (int64_t row = task * rows; row < std::min((task + 1) * rows, x.count); ++row) body(row);
  });
}

// The clamp keeps the result finite and normal; beyond it, no caller can tell the difference.
HWY_INLINE Vector ClampedExp(Vector x) {
  return hn::Exp(kTag, hn::Clamp(x, hn::Set(kTag, -60.0F), hn::Set(kTag, 60.0F)));
}

// Calls visit(T()) with the element type of `dtype`.
template <typename Visit>
HWY_INLINE void WithElement(DType dtype, const Visit& visit) {
  if (dtype == DType::kF32) visit(float{});
  if (dtype == DType::kF16) visit(hwy::float16_t{});
  if (dtype == DType::kBF16) visit(hwy::bfloat16_t{});
}

// Calls visit(std::integral_constant<int64_t, count>()), for a count from 1 to kMost.
template <int64_t kMost, typename Visit>
HWY_INLINE void WithCount(int64_t count, const Visit& visit) {
  if (count >= kMost) {
    visit(std::integral_constant<int64_t, kMost>());
  } else if constexpr (kMost > 1) {
    WithCount<kMost - 1>(count, visit);
  }
}

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
