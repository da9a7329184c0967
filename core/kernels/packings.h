#pragma once

#include <cstdint>

namespace ballast {

// How a quantized safetensors checkpoint stores a matrix's codes. A weight is (code - zero point) * scale,
// and those two lie in planes beside the codes. A word is 32 bits, and is filled from its lowest bit.
enum class Packing : uint8_t {
  // The lines of these are inputs.
  kGptq4,  // A word has the codes of 8 lines in one column,
  kGptq8,  // or of 4.
  kAwq4,   // A word has 8 columns of a line, in the order 0, 2, 4, 6, 1, 3, 5, 7.
  // The lines of these are outputs.
  kPacked4,  // A word has 8 columns of a line,
  kPacked8,  // or 4. With no plane of zero points, they are half of the range.
  kInt8,
  kFp8,  // E4M3.
  kFp4,  // E2M1, two to a byte.
};

constexpr int BitsOf(Packing packing) {
  using enum Packing;
  return packing == kGptq4 || packing == kAwq4 || packing == kPacked4 || packing == kFp4 ? 4 : 8;
}

constexpr bool IsInputMajor(Packing packing) { return packing <= Packing::kAwq4; }

// What a plane is made of.
enum class PlaneElement : uint8_t {
  // Scales.
  kF32,
  kF16,
  kBF16,
  kExponent,  // A byte e, for 2 to the power of e - 127.
  // Zero points.
  kSigned,  // A byte, counted from the zero point that the codes would have with no plane.
  // Codes in words. GPTQ's and AWQ's words run along a row, in the order of their codes. Any other word has
  // consecutive lines of one group.
  kCodes,
  kCodesLessOne,  // GPTQ's first format: a word with a 1 for each code has been subtracted from each word.
  // Groups.
  kIndex,  // An int32.
};

// The most groups that a line may have if a plane says which group each column is in.
inline constexpr int64_t kMostIndexedGroups = 2048;

}  // namespace ballast
