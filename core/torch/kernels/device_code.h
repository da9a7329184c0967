#pragma once

// All that the kernels use of CUDA. Any other compiler gets only declarations, so that the tests can run the
// same source on the host. The list is short on purpose: what the tests stand in for is not tested.

#include <bit>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define BALLAST_DEVICE __device__ __forceinline__
#define BALLAST_UNROLL _Pragma("unroll")
#else
#include <source_location>
#define BALLAST_DEVICE inline
#define BALLAST_UNROLL
#endif

namespace ballast::gpu {

inline constexpr int kWarpThreads = 32;

struct BlockPlace {
  int x, y, z;
};

// These are read and written in one instruction.
struct alignas(8) TwoWords {
  uint32_t a, b;
};
struct alignas(16) FourWords {
  uint32_t a, b, c, d;
};

#ifdef __CUDACC__

BALLAST_DEVICE int ThreadIndex() { return threadIdx.x; }
BALLAST_DEVICE BlockPlace BlockIndex() { return {int(blockIdx.x), int(blockIdx.y), int(blockIdx.z)}; }
BALLAST_DEVICE void Barrier() { __syncthreads(); }
BALLAST_DEVICE float ShuffleXor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }
BALLAST_DEVICE int Increment(int& shared_count) { return atomicAdd(&shared_count, 1); }
BALLAST_DEVICE void Publish() { __threadfence(); }
BALLAST_DEVICE bool ArrivesLast(uint32_t* arrivals, int blocks) {
  return atomicInc(arrivals, blocks - 1) == blocks - 1;
}
BALLAST_DEVICE float ReadPublished(const float* at) { return __ldcg(at); }
BALLAST_DEVICE uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t picks) {
  return __byte_perm(low, high, picks);
}
BALLAST_DEVICE float FloatOfBits(uint32_t bits) { return __uint_as_float(bits); }
BALLAST_DEVICE uint32_t BitsOfFloat(float value) { return __float_as_uint(value); }
BALLAST_DEVICE float FloatOfHalf(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
BALLAST_DEVICE uint16_t HalfOfFloat(float value) { return __half_as_ushort(__float2half_rn(value)); }
BALLAST_DEVICE void ExpectAligned(const void* /*at*/, int /*bytes*/) {}

template <typename Value>
BALLAST_DEVICE Value LoadConstant(const void* at) {
  if constexpr (sizeof(Value) == 16) {
    const uint4 words = __ldg(static_cast<const uint4*>(at));
    return {words.x, words.y, words.z, words.w};
  } else if constexpr (sizeof(Value) == 8) {
    const uint2 words = __ldg(static_cast<const uint2*>(at));
    return {words.x, words.y};
  } else {
    return __ldg(static_cast<const Value*>(at));
  }
}

#else

int ThreadIndex();
BlockPlace BlockIndex();
// Waits for every thread of the block.
void Barrier(std::source_location site = std::source_location::current());
// The value of the lane whose index differs in those bits. Every lane of the warp calls it.
float ShuffleXor(float value, int lanes);
// Atomic. Returns the count before.
int Increment(int& shared_count);
// What this thread has written is seen by other blocks before anything that it writes later.
void Publish();
// Counts one of so many blocks. For the last it is true, and leaves the count at 0.
bool ArrivesLast(uint32_t* arrivals, int blocks);
// Reads what another block has published, and not this one's cache.
float ReadPublished(const float* at);
// A GPU faults at an address that is not a multiple of the size that is read there.
void ExpectAligned(const void* at, int bytes);
float FloatOfHalf(uint16_t bits);
uint16_t HalfOfFloat(float value);

// Each of the lowest four hexadecimal digits of `picks` chooses a byte of the result from these eight.
inline uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t all = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (all >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline float FloatOfBits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t BitsOfFloat(float value) { return std::bit_cast<uint32_t>(value); }

// For memory that nothing writes while the kernel runs.
template <typename Value>
Value LoadConstant(const void* at) {
  ExpectAligned(at, sizeof(Value));
  return *static_cast<const Value*>(at);
}

#endif

}  // namespace ballast::gpu
