#include "core/torch/aten_planar.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include "core/torch/views.h"

namespace ballast {
namespace {

// The codes in bytes, along the last dimension.
at::Tensor SplitCodes(const at::Tensor& bytes, Packing packing) {
  if (BitsOf(packing) == 8) return bytes;
  at::Tensor codes = at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1).flatten(-2);
  if (packing != Packing::kAwq4) return codes;
  return codes.unflatten(-1, {-1, 2, 4}).transpose(-1, -2).flatten(-3);
}

// The same for rows in which each word has one column of several lines. The result is [line][column].
at::Tensor SplitLines(const at::Tensor& rows, Packing packing) {
  return SplitCodes(rows.unflatten(1, {-1, 4}), packing).transpose(1, 2).flatten(0, 1);
}

at::Tensor CodesAsNumbers(const at::Tensor& rows, Packing packing) {
  using enum Packing;
  if (packing == kGptq4 || packing == kGptq8) return SplitLines(rows, packing).to(at::kFloat);
  if (packing == kInt8) return rows.view(at::kChar).to(at::kFloat);
  if (packing == kFp8) return rows.view(at::kFloat8_e4m3fn).to(at::kFloat);
  if (packing != kFp4) return SplitCodes(rows, packing).to(at::kFloat);
  // With its sign moved to the top, an E2M1 is an f16 that is 2 to the power of 14 times too small.
  const at::Tensor codes = SplitCodes(rows, packing).to(at::kShort);
  const at::Tensor bits = codes.bitwise_and(7).bitwise_left_shift_(9);
  bits.bitwise_or_(codes.bitwise_and(8).bitwise_left_shift_(12));
  return bits.view(at::kHalf).to(at::kFloat).mul_(1 << 14);
}

at::Tensor ScalesAsNumbers(const at::Tensor& rows, PlaneElement element) {
  if (element == PlaneElement::kExponent) return rows.to(at::kInt).bitwise_left_shift_(23).view(at::kFloat);
  if (element == PlaneElement::kF32) return rows.view(at::kFloat);
  return rows.view(element == PlaneElement::kF16 ? at::kHalf : at::kBFloat16).to(at::kFloat);
}

class PlanarSlice {
 public:
  PlanarSlice(const Encoding& encoding, int64_t width, const WeightSlice& slice, c10::Device device)
      : encoding_(encoding),
        packing_(*encoding.planar()),
        width_(width),
        lines_(slice.rows * encoding.lines_in_row),
        slice_(slice),
        device_(device),
        scales_(slice.planes[PlaneRole::kScales]),
        zeros_(slice.planes[PlaneRole::kZeros]),
        groups_(slice.planes[PlaneRole::kGroups]) {}

  at::Tensor Decode() const {
    const at::Tensor rows = Bytes(slice_.offset, slice_.rows, encoding_.RowBytes(width_));
    const at::Tensor values = CodesAsNumbers(rows, packing_).narrow(1, 0, width_).contiguous();
    return encoding_.input_major ? ScaleInputs(values) : ScaleOutputs(values);
  }

 private:
  at::Tensor Bytes(int64_t offset, int64_t rows, int64_t row_bytes) const {
    return ViewOf(*slice_.buffer, device_, offset, {rows, row_bytes}, at::kByte);
  }
  at::Tensor Bytes(const PlaneSlice& plane) const {
    return Bytes(plane.offset, plane.rows, plane.form.row_bytes);
  }

  // For `count` places from `first`, the run of that `length` which each is in.
  at::Tensor Runs(int64_t first, int64_t count, int64_t length) const {
    return at::arange(first, first + count, at::TensorOptions(device_).dtype(at::kInt)).div_(length, "trunc");
  }

  // The file was checked when it was opened, but it may have changed since.
  at::Tensor GivenGroups(int64_t count, int64_t groups) const {
    return ViewOf(*slice_.buffer, device_, groups_.offset, {count}, at::kInt).clamp(0, groups - 1);
  }

  // The plane's row for each line.
  at::Tensor RowsByLine(const PlaneSlice& plane) const {
    const int64_t in_row = encoding_.lines_in_row;
    const int64_t sharing = plane.form.rows_sharing;
    if (encoding_.input_major && groups_)
      return Bytes(plane).index_select(0, GivenGroups(lines_, plane.rows));
    const at::Tensor rows =
        sharing == 0 ? Runs(0, lines_, lines_) : Runs(plane.lead * in_row, lines_, sharing * in_row);
    return Bytes(plane).index_select(0, rows);
  }

  at::Tensor ScaleInputs(const at::Tensor& values) const {
    const at::Tensor words = RowsByLine(zeros_);
    if (zeros_.form.element == PlaneElement::kCodesLessOne)
      words.view(at::kInt).add_(BitsOf(packing_) == 4 ? 0x11111111 : 0x01010101);
    values.sub_(SplitCodes(words, packing_).narrow(1, 0, width_).to(at::kFloat));
    return values.mul_(ScalesAsNumbers(RowsByLine(scales_), scales_.form.element));
  }

  at::Tensor ScaleOutputs(const at::Tensor& values) const {
    const int64_t group_width = scales_.form.columns_sharing;
    const at::Tensor groups =
        groups_ ? GivenGroups(width_, CeilDiv(width_, group_width)) : Runs(0, width_, group_width);
    const bool packed_zeros = zeros_ && zeros_.form.element == PlaneElement::kCodes;
    if (packed_zeros) {
      const at::Tensor zeros = SplitLines(Bytes(zeros_), packing_).narrow(0, zeros_.lead, lines_);
      values.sub_(zeros.to(at::kFloat).index_select(1, groups));
    } else if (zeros_) {
      values.sub_(RowsByLine(zeros_).view(at::kChar).to(at::kFloat).index_select(1, groups));
    }
    if (!packed_zeros && (packing_ == Packing::kPacked4 || packing_ == Packing::kPacked8))
      values.sub_(1 << (BitsOf(packing_) - 1));
    return values.mul_(ScalesAsNumbers(RowsByLine(scales_), scales_.form.element).index_select(1, groups));
  }

  const Encoding& encoding_;
  const Packing packing_;
  const int64_t width_;
  const int64_t lines_;
  const WeightSlice& slice_;
  const c10::Device device_;
  const PlaneSlice& scales_;
  const PlaneSlice& zeros_;
  const PlaneSlice& groups_;
};

}  // namespace

at::Tensor DecodePlanarOnGpu(const Encoding& encoding, int64_t width, const WeightSlice& slice,
                             c10::Device device) {
  return PlanarSlice(encoding, width, slice, device).Decode();
}

}  // namespace ballast
