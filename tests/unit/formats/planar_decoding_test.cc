#include "core/formats/planar_decoding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using PlanarDecoding = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, PlanarDecoding, testing::ValuesIn(AvailableInstructionSets()));

struct PlanarCase {
  Packing packing;
  PlaneElement scales;
  std::optional<PlaneElement> zeros;
  int64_t group_lines;
  int64_t group_columns;
  bool indexed = false;
};

// Random tensors of exactly the sizes that a checkpoint has, and their values by a plain reading.
class RandomPlanar {
 public:
  static constexpr int64_t kLines = 136;

  RandomPlanar(Dice& dice, const PlanarCase& form, int64_t width)
      : form_(form),
        encoding_(Encoding::Of(form.packing)),
        width_(width),
        bits_(BitsOf(form.packing)),
        in_word_(32 / bits_),
        down_(CeilDiv(kLines, form.group_lines)),
        across_(CeilDiv(width, form.group_columns)),
        codes_(RandomBytes(dice, encoding_.Bytes(kLines, width))) {
    // Only the first lines keep the codes that are not numbers, so that the other lines' products are.
    if (form.packing == Packing::kFp8)
      std::ranges::replace_if(
          std::span(codes_).subspan(20 * width),
          [](std::byte code) { return (static_cast<int>(code) & 127) == 127; }, std::byte{0});
    const int64_t sharing =
        form.indexed && encoding_.input_major ? 0 : form.group_lines / encoding_.lines_in_row;
    AddScales(dice, sharing);
    if (form.zeros) AddZeros(dice, *form.zeros, sharing);
    if (!form.indexed) return;
    // Some are outside the groups.
    groups_.resize(encoding_.input_major ? kLines : width);
    for (int32_t& group : groups_)
      group = static_cast<int32_t>(dice.Roll(-2, encoding_.input_major ? down_ : across_));
    const int64_t rows = encoding_.input_major ? kLines / in_word_ : 1;
    planes_[PlaneRole::kGroups] = {
        .form = {.row_bytes = 4 * std::ssize(groups_) / rows, .rows_sharing = encoding_.input_major ? 1 : 0},
        .rows = rows,
        .data = reinterpret_cast<const std::byte*>(groups_.data())};
  }

  // `panel` counts from the slice that begins at `first_line`.
  void Decode(int64_t first_line, const Panel& panel) const {
    const int64_t row = first_line / encoding_.lines_in_row;
    PlaneSlices planes = planes_;
    for (PlaneSlice& plane : planes.all) plane = plane.Narrow(row, encoding_.Rows(kLines) - row);
    DecodePlanar(encoding_, width_, &codes_[row * encoding_.RowBytes(width_)], planes, panel);
  }

  bool input_major() const { return encoding_.input_major; }

  // For a few tokens.
  void Multiply(const Rows& x, const Rows& y, bool overwrite) const {
    MultiplyPlanar({.x = x, .y = y, .input_major = input_major(), .overwrite = overwrite}, encoding_,
                   codes_.data(), planes_, nullptr, 0);
  }

  float Expected(int64_t line, int64_t column) const {
    int64_t down = line / form_.group_lines;
    int64_t across = column / form_.group_columns;
    if (form_.indexed && encoding_.input_major) down = std::clamp<int64_t>(groups_[line], 0, down_ - 1);
    if (form_.indexed && !encoding_.input_major)
      across = std::clamp<int64_t>(groups_[column], 0, across_ - 1);
    return (Code(line, column) - Zero(down, across)) * scale_values_[down * across_ + across];
  }

 private:
  static std::vector<std::byte> RandomBytes(Dice& dice, int64_t count) {
    std::vector<std::byte> bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(dice.Roll(0, 255));
    return bytes;
  }

  void AddScales(Dice& dice, int64_t sharing) {
    const bool exponents = form_.scales == PlaneElement::kExponent;
    const DType dtype = exponents ? DType::kF32 : kDTypes[static_cast<size_t>(form_.scales)];
    const int64_t size = exponents ? 1 : SizeOf(dtype);
    scales_.resize(down_ * across_ * size);
    for (int64_t i = 0; i < down_ * across_; ++i) {
      const int exponent = static_cast<int>(dice.Roll(100, 140));
      scale_values_.push_back(exponents ? std::ldexp(1.0F, exponent - 127) : Rounded(dice.Real(), dtype));
      if (exponents) {
        scales_[i] = static_cast<std::byte>(exponent);
      } else {
        Narrow(&scale_values_.back(), 1, dtype, &scales_[i * size]);
      }
    }
    planes_[PlaneRole::kScales] = {.form = {across_ * size, sharing, form_.group_columns, form_.scales},
                                   .rows = down_,
                                   .data = scales_.data()};
  }

  void AddZeros(Dice& dice, PlaneElement element, int64_t sharing) {
    PlaneSlice& plane = planes_[PlaneRole::kZeros];
    plane = {.form = {across_, sharing, form_.group_columns, element}, .rows = down_};
    if (encoding_.input_major) {
      plane.form.row_bytes = 4 * CeilDiv(across_, in_word_);
    } else if (element == PlaneElement::kCodes) {
      plane = {.form = {4 * across_, in_word_, form_.group_columns, element},
               .rows = CeilDiv(down_, in_word_)};
    }
    zeros_ = RandomBytes(dice, plane.bytes());
    plane.data = zeros_.data();
  }

  // The code at `place` of a word, after `added` is added to that.
  float InWord(const std::vector<std::byte>& bytes, int64_t index, int64_t place, uint32_t added = 0) const {
    if (form_.packing == Packing::kAwq4) place = place / 2 + place % 2 * 4;
    uint32_t word = 0;
    std::memcpy(&word, &bytes[4 * index], 4);
    return static_cast<float>((word + added) >> (place * bits_) & ((1U << bits_) - 1));
  }

  static float Minifloat(int code, int exponent_bits, int mantissa_bits) {
    const int mantissa = code & ((1 << mantissa_bits) - 1);
    const int exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const float size = std::ldexp(static_cast<float>(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0)),
                                  std::max(exponent, 1) - bias - mantissa_bits);
    return code >> (exponent_bits + mantissa_bits) != 0 ? -size : size;
  }

  float Code(int64_t line, int64_t column) const {
    if (encoding_.lines_in_row > 1) return InWord(codes_, line / in_word_ * width_ + column, line % in_word_);
    if (form_.packing == Packing::kInt8) return static_cast<int8_t>(codes_[line * width_ + column]);
    if (form_.packing == Packing::kFp8) {
      const int code = static_cast<int>(codes_[line * width_ + column]);
      return (code & 127) == 127 ? NAN : Minifloat(code, 4, 3);
    }
    const float code =
        InWord(codes_, line * encoding_.RowBytes(width_) / 4 + column / in_word_, column % in_word_);
    return form_.packing == Packing::kFp4 ? Minifloat(static_cast<int>(code), 2, 1) : code;
  }

  float Zero(int64_t down, int64_t across) const {
    if (encoding_.input_major) {
      const uint32_t ones = bits_ == 4 ? 0x11111111 : 0x01010101;
      return InWord(zeros_, down * CeilDiv(across_, in_word_) + across / in_word_, across % in_word_,
                    form_.zeros == PlaneElement::kCodesLessOne ? ones : 0);
    }
    if (form_.zeros == PlaneElement::kCodes)
      return InWord(zeros_, down / in_word_ * across_ + across, down % in_word_);
    const bool packed = form_.packing == Packing::kPacked4 || form_.packing == Packing::kPacked8;
    const int given = form_.zeros ? static_cast<int8_t>(zeros_[down * across_ + across]) : 0;
    return static_cast<float>((packed ? 1 << (bits_ - 1) : 0) + given);
  }

  const PlanarCase form_;
  const Encoding& encoding_;
  const int64_t width_;
  const int bits_;
  const int64_t in_word_;
  const int64_t down_;    // The rows of scales,
  const int64_t across_;  // and their columns.
  std::vector<std::byte> codes_;
  std::vector<std::byte> scales_;
  std::vector<float> scale_values_;
  std::vector<std::byte> zeros_;
  std::vector<int32_t> groups_;
  PlaneSlices planes_;
};

void ExpectPanel(const RandomPlanar& matrix, int64_t slice_line, Panel panel) {
  constexpr float kUntouched = 12345;
  alignas(64) std::array<float, Panel::kLines * Panel::kColumns + 1> values;
  values.fill(kUntouched);
  panel.values = values.data();
  matrix.Decode(slice_line, panel);
  for (int64_t i = 0; i < panel.lines * panel.columns; ++i) {
    const int64_t line = slice_line + panel.first_line + i / panel.columns;
    const int64_t column = panel.first_column + i % panel.columns;
    const float expected = matrix.Expected(line, column);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(values[i]) : values[i] == expected)
        << values[i] << " for " << expected << " at " << line << ", " << column;
  }
  EXPECT_EQ(values[panel.lines * panel.columns], kUntouched);
}

std::vector<PlanarCase> PlanarCases() {
  using enum Packing;
  using enum PlaneElement;
  return {
      {kGptq4, kF16, kCodesLessOne, 32, 1},
      {kGptq4, kBF16, kCodes, 16, 1, true},
      {kGptq8, kF32, kCodesLessOne, 20, 1},
      {kGptq8, kF16, kCodes, 7, 1, true},
      {kAwq4, kF16, kCodes, 5, 1},
      {kPacked4, kBF16, std::nullopt, 1, 32},
      {kPacked4, kF16, kCodes, 1, 24},
      {kPacked4, kF16, kCodes, 1, 12},
      {kPacked4, kF32, kSigned, 1, 16, true},
      {kPacked4, kBF16, std::nullopt, 1, 1, true},
      {kPacked8, kF16, kCodes, 1, 128},
      {kPacked8, kF32, std::nullopt, 1, 1000},
      {kInt8, kBF16, kSigned, 1, 304},
      {kInt8, kF32, std::nullopt, 136, 3},
      {kFp8, kF32, std::nullopt, 20, 96},
      {kFp8, kBF16, std::nullopt, 7, 7},
      {kFp4, kExponent, std::nullopt, 1, 32},
  };
}

TEST_P(PlanarDecoding, EveryFormMatchesAPlainReading) {
  constexpr int64_t kSliceLine = 8;
  for (int index = 0; const PlanarCase& form : PlanarCases()) {
    for (const int64_t width : {3, 40, 301}) {
      SCOPED_TRACE(testing::Message() << "case " << index << ", width " << width);
      const RandomPlanar matrix(dice, form, width);
      const int64_t lines = RandomPlanar::kLines - kSliceLine;
      for (int64_t line = 0; line < lines; line += Panel::kLines) {
        for (int64_t column = 0; column < width; column += Panel::kColumns) {
          ExpectPanel(matrix, kSliceLine,
                      {line, std::min(Panel::kLines, lines - line), column,
                       std::min(Panel::kColumns, width - column)});
        }
      }
    }
    ++index;
  }
}

void ExpectProduct(Dice& dice, const RandomPlanar& matrix, int64_t width) {
  constexpr int64_t kTokens = 7;
  const bool input_major = matrix.input_major();
  const RandomRows x(dice, kTokens, input_major ? RandomPlanar::kLines : width);
  const RandomRows start(dice, kTokens, input_major ? width : RandomPlanar::kLines);
  const std::array<RandomRows, 3> copies = {start, start, start};
  const auto& [added, together, alone] = copies;
  matrix.Multiply(x.rows, added.rows, /*overwrite=*/false);
  matrix.Multiply(x.rows, together.rows, /*overwrite=*/true);
  for (int64_t token = 0; token < kTokens; ++token)
    matrix.Multiply(x.rows.Slice(token, 1), alone.rows.Slice(token, 1), /*overwrite=*/true);

  for (int64_t output = 0; output < start.rows.width; ++output) {
    std::array<double, kTokens> sums{};
    double size = 1;
    for (int64_t input = 0; input < x.rows.width; ++input) {
      const double weight = input_major ? matrix.Expected(input, output) : matrix.Expected(output, input);
      for (int64_t token = 0; token < kTokens; ++token) sums[token] += weight * x.rows[token][input];
      size += std::abs(weight);
    }
    for (int64_t token = 0; token < kTokens; ++token) {
      const float found = together.rows[token][output];
      ASSERT_EQ(std::isnan(found), std::isnan(size));
      if (std::isnan(size)) continue;
      ASSERT_NEAR(found, sums[token], 1e-5 * size);
      ASSERT_NEAR(added.rows[token][output], start.rows[token][output] + sums[token], 1e-5 * size);
      ASSERT_EQ(found, alone.rows[token][output]);
    }
  }
}

TEST_P(PlanarDecoding, ProductsMatchAPlainLoopWhateverTheOtherTokens) {
  for (int index = 0; const PlanarCase& form : PlanarCases()) {
    // Each of two threads has more than one strip of the widest.
    for (const int64_t width : {3, index == 0 || form.packing == Packing::kAwq4 ? 4301 : 304}) {
      SCOPED_TRACE(testing::Message() << "case " << index << ", width " << width);
      ExpectProduct(dice, RandomPlanar(dice, form, width), width);
    }
    ++index;
  }
}

}  // namespace
}  // namespace ballast
