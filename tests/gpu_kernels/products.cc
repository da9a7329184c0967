// The right weights come from the CPU's decoders, which other tests hold against the `gguf` package.

#include <algorithm>
#include <cmath>

#include "core/formats/encoding.h"
#include "core/formats/quantized.h"
#include "core/formats/reordering.h"
#include "tests/gpu_kernels/trial.h"

namespace ballast {
namespace {

struct Stored {
  Stored(Dice& dice, const Encoding& of, int line_count, int columns)
      : encoding(of), lines(line_count), width(columns), bytes(encoding.Bytes(lines, width)) {
    for (int64_t row = 0; row < encoding.Rows(lines); ++row) {
      std::byte* const own = &bytes[row * row_bytes()];
      Fill(dice, own);
      values.resize(values.size() + encoding.lines_in_row * width);
      encoding.decode(own, width, &values[row * encoding.lines_in_row * width]);
    }
  }

  void Fill(Dice& dice, std::byte* row) const {
    std::vector<float> random(encoding.lines_in_row * RoundUp(width, encoding.block_width));
    std::ranges::generate(random, [&] { return dice.Real(); });
    if (const DType* dtype = encoding.plain()) return Narrow(random.data(), width, *dtype, row);
    if (const Quantization* tiles = encoding.tiles()) {
      QuantizeTile(*tiles, random.data(), RoundUp(width, kInputsInBlock), row);
      return;
    }
    // Any bytes will do whose scales are neither large nor so small that the block would not show.
    const std::span decoded = std::span(random).first(encoding.block_width);
    const auto is_moderate = [](float value) { return std::abs(value) < 8; };
    const auto shows = [](float value) { return std::abs(value) > 0.25F; };
    for (std::byte* block = row; block < row + row_bytes();) {
      std::generate_n(block, encoding.block_bytes, [&] { return static_cast<std::byte>(dice.Roll(0, 255)); });
      encoding.decode(block, encoding.block_width, decoded.data());
      if (std::ranges::all_of(decoded, is_moderate) && std::ranges::any_of(decoded, shows))
        block += encoding.block_bytes;
    }
  }

  int64_t row_bytes() const { return encoding.RowBytes(width); }
  double Dot(int line, const std::function<double(int)>& x) const {
    double sum = 0;
    for (int column = 0; column < width; ++column) sum += values[line * width + column] * x(column);
    return sum;
  }

  const Encoding& encoding;
  int lines, width;
  std::vector<std::byte> bytes;
  std::vector<float> values;
};

// The matrix is cut in two pieces, and each case takes the next kind of everything else.
void TryProduct(Trial& trial, const Stored& stored, uint8_t format, int tokens, int turn) {
  const DType type = kAllTypes[turn % 3];
  const auto outcome = static_cast<gpu::Outcome>(turn / 2 % 3);
  const bool normalizes = turn % 2 == 0;
  const Reordering order = turn % 4 < 2 ? Reordering{3, 2, 2, 3, 2} : Reordering();
  Table x(trial.dice, type, tokens, stored.width);
  Table norm(trial.dice, type, 1, stored.width);
  Table bias(trial.dice, type, 1, stored.lines);
  Table y(trial.dice, type, tokens, stored.lines);
  const Table before = y;

  const Reordering inverse = order.Inverse();
  std::vector<gpu::ProductPiece> pieces;
  for (const auto& [first, lines] : {std::pair(0, 16), std::pair(16, stored.lines - 16)}) {
    pieces.push_back({&stored.bytes[first / stored.encoding.lines_in_row * stored.row_bytes()], x.values(),
                      y.values(), bias.values(), first, lines, tokens, static_cast<int32_t>(inverse.first),
                      static_cast<int32_t>(inverse.end()), static_cast<int32_t>(inverse.major),
                      static_cast<int32_t>(inverse.minor), static_cast<int32_t>(inverse.run)});
  }
  gpu::ProductArguments arguments{.table = turn % 2 == 1 ? pieces.data() : nullptr,
                                  .norm_weight = norm.values(),
                                  .row_bytes = stored.row_bytes(),
                                  .width = stored.width,
                                  .epsilon = 0.1F,
                                  .scale = 0.5F,
                                  .normalizes = normalizes,
                                  .outcome = outcome,
                                  .function = ActivationFunction::kSilu};
  if (arguments.table == nullptr) std::ranges::copy(pieces, arguments.pieces.begin());
  const uint8_t most = tokens == 1 ? 1 : (tokens <= 4 ? 4 : 8);
  trial.Launch({gpu::KernelKind::kProduct, format, most},
               {CeilDiv(stored.lines - 16, gpu::kProductLines), 2, 1}, arguments);

  const auto expected = [&](int token, int output) {
    double squares = 0;
    const double sum = stored.Dot(static_cast<int>(order.Stored(output)), [&](int column) {
      const double value = x(token, column);
      squares += value * value;
      return normalizes ? value * norm(0, column) : value;
    });
    const double product =
        sum / (normalizes ? std::sqrt(squares / stored.width + 0.1) : 1) * 0.5 + bias(0, output);
    if (outcome == gpu::Outcome::kGate)
      return PlainFunction(ActivationFunction::kSilu, before(token, output)) * product;
    return product + (outcome == gpu::Outcome::kAdd ? before(token, output) : 0);
  };
  trial.Expect(y, expected, Format("{} tokens of width {}", tokens, stored.width));
}

void TryExpansion(Trial& trial, const Stored& stored, uint8_t format, DType type) {
  Table lines(trial.dice, type, stored.lines, stored.width);
  trial.Launch({gpu::KernelKind::kExpansion, format},
               {CeilDiv(stored.lines, gpu::kProductLines), CeilDiv(stored.width, gpu::kExpansionColumns), 1},
               gpu::ExpansionArguments{stored.bytes.data(), lines.values(), stored.row_bytes(), stored.lines,
                                       stored.width});
  trial.Expect(
      lines, [&](int line, int column) { return stored.values[line * stored.width + column]; }, "expanded");
}

// One width has less than a unit for each thread, and the other several chunks.
template <typename Kind>
Scenario OfFormat(Kind kind) {
  const Encoding& encoding = Encoding::Of(kind);
  return {std::string(encoding.name), [&encoding, format = gpu::FormatNumber(kind)](Trial& trial) {
            const int unit = encoding.blocks() == nullptr ? 1 : static_cast<int>(encoding.block_width);
            int turn = format;
            for (const int width : {77, 4144}) {
              const Stored stored(trial.dice, encoding, 35, static_cast<int>(RoundUp(width, unit)));
              for (const int tokens : {1, 2, 4, 5, 8}) TryProduct(trial, stored, format, tokens, turn++);
              if (encoding.plain() != nullptr) continue;
              TryExpansion(trial, stored, format, DType::kF32);
              TryExpansion(trial, stored, format, kAllTypes[1 + turn % 2]);
            }
          }};
}

}  // namespace

std::vector<Scenario> ProductScenarios() {
  std::vector<Scenario> all = {OfFormat(DType::kF32), OfFormat(DType::kF16), OfFormat(DType::kBF16),
                               OfFormat(Quantization::kInt8), OfFormat(Quantization::kInt4)};
  for (const BlockTypeShape& shape : kBlockShapes) all.push_back(OfFormat(shape.type));
  return all;
}

}  // namespace ballast
