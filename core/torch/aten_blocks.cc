#include "core/torch/aten_blocks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <array>
#include <cmath>
#include <span>

#include "core/torch/views.h"

// kernels/block_decoding.cc describes each layout. Every tensor here has a row for each block.

namespace ballast {
namespace {

at::Tensor HalfAt(const at::Tensor& blocks, int64_t offset) {
  return blocks.narrow(1, offset, 2).view(at::kHalf).to(at::kFloat);
}

// Splits `bytes` from `offset` into fields of `bits`. Each `run` of bytes gives all its lowest fields, then
// all the next ones, and so on.
at::Tensor FieldsAt(const at::Tensor& blocks, int64_t offset, int64_t bytes, int64_t run, int bits) {
  const at::Tensor shifts = at::arange(0, 8, bits, blocks.options()).view({-1, 1});
  return blocks.narrow(1, offset, bytes)
      .unflatten(1, {-1, 1, run})
      .bitwise_right_shift(shifts)
      .bitwise_and_((1 << bits) - 1)
      .flatten(1);
}

// Puts `high` above the `bits` of `low`.
at::Tensor Joined(const at::Tensor& low, int bits, const at::Tensor& high) {
  return low.add_(high, 1 << bits);
}

// Each of `scales` goes with an equal run of the values.
at::Tensor Runs(const at::Tensor& values, const at::Tensor& scales) {
  return values.view({scales.size(0), scales.size(1), -1});
}

// (codes - zero) * scales.
at::Tensor Centred(const at::Tensor& codes, int zero, const at::Tensor& scales) {
  const at::Tensor values = Runs(codes.to(at::kFloat, false, false, at::MemoryFormat::Contiguous), scales);
  if (zero != 0) values.sub_(zero);
  return values.mul_(scales.unsqueeze(2)).flatten(1);
}

// codes * scales + offsets.
at::Tensor Shifted(const at::Tensor& codes, const at::Tensor& scales, const at::Tensor& offsets) {
  return Runs(Centred(codes, 0, scales), offsets).add_(offsets.unsqueeze(2)).flatten(1);
}

template <typename Entry, size_t kSize>
at::Tensor TableOn(c10::Device device, const std::array<Entry, kSize>& table) {
  return ViewOf(std::span<const Entry>(table))
      .to(at::TensorOptions(device), /*non_blocking=*/false, /*copy=*/true);
}

// What the 4-bit codes from `offset` on stand for, in runs of 16 bytes. Looking up whole bytes halves the
// indexes, which are the largest temporary.
at::Tensor LevelsAt(const at::Tensor& blocks, int64_t offset, const std::array<int8_t, 16>& levels) {
  std::array<int8_t, 512> pairs{};
  for (size_t byte = 0; byte < 256; ++byte) {
    pairs[2 * byte] = levels[byte % 16];
    pairs[2 * byte + 1] = levels[byte / 16];
  }
  return TableOn(blocks.device(), pairs)
      .view({256, 2})
      .index_select(0, blocks.slice(1, offset).to(at::kInt).flatten())
      .view({blocks.size(0), -1, 16, 2})
      .transpose(2, 3);
}

at::Tensor Mxfp4Scales(const at::Tensor& blocks) {
  std::array<float, 256> powers{};
  for (int exponent = 0; exponent < 256; ++exponent) powers[exponent] = std::ldexp(1.0F, exponent - 128);
  return TableOn(blocks.device(), powers).index_select(0, blocks.select(1, 0).to(at::kInt)).unsqueeze(1);
}

// The 5-bit codes of Q5_0 and Q5_1.
at::Tensor FiveBitsAt(const at::Tensor& blocks, int64_t offset) {
  return Joined(FieldsAt(blocks, offset + 4, 16, 16, 4), 4, FieldsAt(blocks, offset, 4, 1, 1));
}

at::Tensor DecodeQ2K(const at::Tensor& blocks) {
  const at::Tensor steps = FieldsAt(blocks, 0, 16, 16, 4).to(at::kFloat);
  return Shifted(FieldsAt(blocks, 16, 64, 32, 2), steps.narrow(1, 0, 16).mul_(HalfAt(blocks, 80)),
                 steps.narrow(1, 16, 16).mul_(HalfAt(blocks, 82).neg_()));
}

at::Tensor DecodeQ3K(const at::Tensor& blocks) {
  const at::Tensor steps = Joined(FieldsAt(blocks, 96, 8, 8, 4), 4, FieldsAt(blocks, 104, 4, 4, 2));
  return Centred(Joined(FieldsAt(blocks, 32, 64, 32, 2), 2, FieldsAt(blocks, 0, 32, 32, 1)), 4,
                 Centred(steps, 32, HalfAt(blocks, 108)));
}

// Q4_K and Q5_K begin alike, with eight scales and eight minimums of 6 bits.
at::Tensor WithSixBitSteps(const at::Tensor& blocks, const at::Tensor& codes) {
  const at::Tensor bytes = blocks.narrow(1, 4, 8);
  const at::Tensor early = bytes.bitwise_and(63).view({-1, 2, 4});
  const at::Tensor late =
      Joined(FieldsAt(blocks, 12, 4, 4, 4), 4, bytes.bitwise_right_shift(6)).view({-1, 2, 4});
  const at::Tensor steps = at::cat({early, late}, 2).to(at::kFloat);
  return Shifted(codes, steps.select(1, 0).mul_(HalfAt(blocks, 0)),
                 steps.select(1, 1).mul_(HalfAt(blocks, 2).neg_()));
}

at::Tensor DecodeQ6K(const at::Tensor& blocks) {
  return Centred(Joined(FieldsAt(blocks, 0, 128, 64, 4), 4, FieldsAt(blocks, 128, 64, 32, 2)), 32,
                 Centred(blocks.narrow(1, 192, 16).view(at::kChar), 0, HalfAt(blocks, 208)));
}

at::Tensor DecodeIq4Xs(const at::Tensor& blocks) {
  const at::Tensor steps = Joined(FieldsAt(blocks, 4, 4, 1, 4), 4, FieldsAt(blocks, 2, 2, 1, 2));
  return Centred(LevelsAt(blocks, 8, kIq4Levels), 0, Centred(steps, 32, HalfAt(blocks, 0)));
}

}  // namespace

at::Tensor DecodeBlockTensor(BlockType type, const at::Tensor& blocks) {
  switch (type) {
    case BlockType::kQ80:
      return Centred(blocks.slice(1, 2).view(at::kChar), 0, HalfAt(blocks, 0));
    case BlockType::kQ40:
      return Centred(FieldsAt(blocks, 2, 16, 16, 4), 8, HalfAt(blocks, 0));
    case BlockType::kQ41:
      return Shifted(FieldsAt(blocks, 4, 16, 16, 4), HalfAt(blocks, 0), HalfAt(blocks, 2));
    case BlockType::kQ50:
      return Centred(FiveBitsAt(blocks, 2), 16, HalfAt(blocks, 0));
    case BlockType::kQ51:
      return Shifted(FiveBitsAt(blocks, 4), HalfAt(blocks, 0), HalfAt(blocks, 2));
    case BlockType::kQ2K:
      return DecodeQ2K(blocks);
    case BlockType::kQ3K:
      return DecodeQ3K(blocks);
    case BlockType::kQ4K:
      return WithSixBitSteps(blocks, FieldsAt(blocks, 16, 128, 32, 4));
    case BlockType::kQ5K:
      return WithSixBitSteps(blocks,
                             Joined(FieldsAt(blocks, 48, 128, 32, 4), 4, FieldsAt(blocks, 16, 32, 32, 1)));
    case BlockType::kQ6K:
      return DecodeQ6K(blocks);
    case BlockType::kIq4Nl:
      return Centred(LevelsAt(blocks, 2, kIq4Levels), 0, HalfAt(blocks, 0));
    case BlockType::kIq4Xs:
      return DecodeIq4Xs(blocks);
    case BlockType::kMxfp4:
      return Centred(LevelsAt(blocks, 1, kMxfp4Levels), 0, Mxfp4Scales(blocks));
  }
  return {};
}

}  // namespace ballast
