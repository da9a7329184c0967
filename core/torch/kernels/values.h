#pragma once

// Reading and writing activations, whatever their type. Arithmetic is in f32.

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/torch/kernels/arguments.h"
#include "core/torch/kernels/device_code.h"

namespace ballast::gpu {

using Floats = std::array<float, kRun>;

BALLAST_DEVICE float FloatOfBf16(uint32_t bits) { return FloatOfBits(bits << 16); }

BALLAST_DEVICE uint32_t Bf16OfFloat(float value) {
  const uint32_t bits = BitsOfFloat(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7FC0;  // Rounding could turn a NaN into a number.
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// These take the 16-bit types.
BALLAST_DEVICE float FloatOfShort(DType type, uint32_t bits) {
  return type == DType::kBF16 ? FloatOfBf16(bits) : FloatOfHalf(bits);
}
BALLAST_DEVICE uint32_t ShortOfFloat(DType type, float value) {
  return type == DType::kBF16 ? Bf16OfFloat(value) : HalfOfFloat(value);
}
BALLAST_DEVICE Floats FloatsOfShorts(DType type, const FourWords& words) {
  return {FloatOfShort(type, words.a), FloatOfShort(type, words.a >> 16),
          FloatOfShort(type, words.b), FloatOfShort(type, words.b >> 16),
          FloatOfShort(type, words.c), FloatOfShort(type, words.c >> 16),
          FloatOfShort(type, words.d), FloatOfShort(type, words.d >> 16)};
}

BALLAST_DEVICE Floats FloatsOfWords(const FourWords& first, const FourWords& second) {
  return {FloatOfBits(first.a),  FloatOfBits(first.b),  FloatOfBits(first.c),  FloatOfBits(first.d),
          FloatOfBits(second.a), FloatOfBits(second.b), FloatOfBits(second.c), FloatOfBits(second.d)};
}

template <typename Value>
BALLAST_DEVICE Value& At(void* address) {
  ExpectAligned(address, alignof(Value));
  return *static_cast<Value*>(address);
}

// For a run of f32 that lies on 16 bytes.
BALLAST_DEVICE Floats LoadFloats(float* from) {
  return FloatsOfWords(At<FourWords>(from), At<FourWords>(from + 4));
}
BALLAST_DEVICE void StoreFloats(const Floats& run, float* to) {
  At<FourWords>(to) = {BitsOfFloat(run[0]), BitsOfFloat(run[1]), BitsOfFloat(run[2]), BitsOfFloat(run[3])};
  At<FourWords>(to + 4) = {BitsOfFloat(run[4]), BitsOfFloat(run[5]), BitsOfFloat(run[6]),
                           BitsOfFloat(run[7])};
}

BALLAST_DEVICE std::byte* AddressOf(const Values& values, int row, int column) {
  return values.data + (int64_t{row} * values.stride + column) * SizeOf(values.type);
}

BALLAST_DEVICE float Read(const Values& values, int row, int column) {
  std::byte* const at = AddressOf(values, row, column);
  return values.type == DType::kF32 ? At<float>(at) : FloatOfShort(values.type, At<uint16_t>(at));
}

BALLAST_DEVICE float ReadOr(const Values& vector, int column, float absent) {
  return vector.data == nullptr ? absent : Read(vector, 0, column);
}

BALLAST_DEVICE void Write(const Values& values, int row, int column, float value) {
  std::byte* const at = AddressOf(values, row, column);
  if (values.type == DType::kF32) {
    At<float>(at) = value;
  } else {
    At<uint16_t>(at) = ShortOfFloat(values.type, value);
  }
}

BALLAST_DEVICE bool IsWholeRun(const std::byte* at, int column, int width) {
  return column + kRun <= width && reinterpret_cast<uintptr_t>(at) % sizeof(FourWords) == 0;
}

// The run from `column`, with zeros past the `width`.
BALLAST_DEVICE Floats ReadRun(const Values& values, int row, int column, int width) {
  std::byte* const at = AddressOf(values, row, column);
  if (IsWholeRun(at, column, width)) {
    if (values.type == DType::kF32) return LoadFloats(reinterpret_cast<float*>(at));
    const FourWords words = At<FourWords>(at);
    return values.type == DType::kBF16 ? FloatsOfShorts(DType::kBF16, words)
                                       : FloatsOfShorts(DType::kF16, words);
  }
  Floats run;
  BALLAST_UNROLL
  for (int i = 0; i < kRun; ++i) run[i] = column + i < width ? Read(values, row, column + i) : 0;
  return run;
}

BALLAST_DEVICE Floats ReadRunOr(const Values& vector, int column, int width, float absent) {
  if (vector.data == nullptr) return {absent, absent, absent, absent, absent, absent, absent, absent};
  return ReadRun(vector, 0, column, width);
}

// It writes nothing past the `width`.
BALLAST_DEVICE void WriteRun(const Values& values, int row, int column, int width, const Floats& run) {
  std::byte* const at = AddressOf(values, row, column);
  if (!IsWholeRun(at, column, width)) {
    BALLAST_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (column + i < width) Write(values, row, column + i, run[i]);
    }
  } else if (values.type == DType::kF32) {
    StoreFloats(run, reinterpret_cast<float*>(at));
  } else {
    const auto pair = [&](int i) {
      return ShortOfFloat(values.type, run[i]) | ShortOfFloat(values.type, run[i + 1]) << 16;
    };
    At<FourWords>(at) = {pair(0), pair(2), pair(4), pair(6)};
  }
}

// Eight bytes at any address, from the aligned words that have them.
BALLAST_DEVICE TwoWords LoadEightBytes(const std::byte* at) {
  const auto skipped = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at) % 4);
  const auto first = LoadConstant<uint32_t>(at - skipped);
  const auto second = LoadConstant<uint32_t>(at - skipped + 4);
  const uint32_t third = skipped == 0 ? 0 : LoadConstant<uint32_t>(at - skipped + 8);
  const uint32_t picks = 0x3210 + 0x1111 * skipped;
  return {PickBytes(first, second, picks), PickBytes(second, third, picks)};
}

// Converting an integer is slow on a GPU. So each byte is put in the mantissa of 32768, where it adds itself.
BALLAST_DEVICE Floats FloatsOfSignedBytes(const TwoWords& bytes, float scale) {
  Floats run;
  BALLAST_UNROLL
  for (int i = 0; i < kRun; ++i) {
    const uint32_t raised = (i < 4 ? bytes.a : bytes.b) ^ 0x80808080;
    run[i] = (FloatOfBits(PickBytes(raised, 0x47000000, 0x7404 | i % 4 << 4)) - (32768 + 128)) * scale;
  }
  return run;
}

}  // namespace ballast::gpu
