#pragma once

// Each kernel is a type with a kId, its kThreads in a block, its Arguments, its Shared memory, and Run().

#include <algorithm>
#include <array>
#include <cmath>

#include "core/torch/kernels/weight_formats.h"

namespace ballast::gpu {

// A block's threads are four groups, each with four of its 16 lines. A group takes 64 units at a time.
inline constexpr int kLineGroups = kProductLines / kLinesOfThread;
inline constexpr int kUnitsAtOnce = kExpansionColumns / kUnitColumns;

// Neighbouring threads read neighbouring bytes.
template <typename Format>
struct WeightReader {
  const int line =
      kLinesOfThread * (Format::kTiled ? ThreadIndex() % kLineGroups : ThreadIndex() / kUnitsAtOnce);
  const int unit = Format::kTiled ? ThreadIndex() / kLineGroups : ThreadIndex() % kUnitsAtOnce;
};

// A product of a few tokens, which reads each weight once and decodes it in registers. The tokens pass
// through shared memory in f32, a chunk of columns at a time. An RMS norm costs no pass of its own: its
// weight is applied on the way there, and its divisor to the sums. A line's bits depend on no other line.
template <typename Format, int kTokens>
struct Product {
  static constexpr KernelId kId{KernelKind::kProduct, Format::kNumber, kTokens};
  static constexpr int kThreads = kLineGroups * kUnitsAtOnce;
  static constexpr int kChunkUnits = kTokens == 1 ? 256 : 512 / kTokens;
  static constexpr int kThreadsOfToken = kThreads / kTokens;  // They bring it to shared memory.
  // These are padded, so that neighbouring threads use different banks.
  static constexpr int kUnitFloats = kUnitColumns + 4;
  static constexpr int kSumFloats = kUnitsAtOnce + 1;
  using Arguments = ProductArguments;
  using Sums = std::array<std::array<float, kLinesOfThread>, kTokens>;

  struct Shared {
    BALLAST_DEVICE float* Inputs(int token, int unit, int run) {
      return &floats[(token * kChunkUnits + unit) * kUnitFloats + run * kRun];
    }
    // These take the inputs' place.
    BALLAST_DEVICE float* SumsOf(int token, int line) {
      return &floats[(token * kProductLines + line) * kSumFloats];
    }

    alignas(
        16) std::array<float, kTokens * std::max(kChunkUnits* kUnitFloats, kProductLines* kSumFloats)> floats;
    std::array<std::array<float, kThreadsOfToken / kWarpThreads>, kTokens> squares;
  };

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& shared) {
    const BlockPlace block = BlockIndex();
    const ProductPiece& piece =
        arguments.table == nullptr ? arguments.pieces[block.y] : arguments.table[block.y];
    const int first_line = block.x * kProductLines;
    if (first_line >= piece.lines) return;
    const StoredLines lines{piece.weights, arguments.row_bytes, piece.lines, arguments.width};
    const WeightReader<Format> reader;
    const int units = Covering(arguments.width, kUnitColumns);
    const int tokens = piece.tokens;

    Sums sums{};
    float squares = 0;
    for (int first = 0; first < units; first += kChunkUnits) {
      const int count = Least(kChunkUnits, units - first);
      Stage(arguments, piece, first, count, squares, shared);
      Barrier();
      for (int unit = reader.unit; unit < count; unit += kUnitsAtOnce)
        Multiply(Format::ReadFour(lines, first_line + reader.line, first + unit), unit, tokens, sums, shared);
      Barrier();
    }

    BALLAST_UNROLL
    for (int token = 0; token < kTokens; ++token) {
      BALLAST_UNROLL
      for (int i = 0; i < kLinesOfThread; ++i)
        shared.SumsOf(token, reader.line + i)[reader.unit] = sums[token][i];
    }
    if (arguments.normalizes) {
      squares = SumOfLanes(squares);
      if (ThreadIndex() % kWarpThreads == 0)
        shared.squares[ThreadIndex() / kThreadsOfToken][ThreadIndex() % kThreadsOfToken / kWarpThreads] =
            squares;
    }
    Barrier();
    Finish(arguments, piece, first_line, shared);
  }

  static BALLAST_DEVICE void Stage(const Arguments& arguments, const ProductPiece& piece, int first_unit,
                                   int units, float& squares, Shared& shared) {
    const int token = ThreadIndex() / kThreadsOfToken;
    if (token >= piece.tokens) return;
    const Values inputs = piece.x;
    for (int at = ThreadIndex() % kThreadsOfToken; at < 2 * units; at += kThreadsOfToken) {
      const int column = Format::Column(first_unit + at / 2, at % 2);
      Floats x = ReadRun(inputs, token, column, arguments.width);
      if (arguments.normalizes) {
        const Floats weights = ReadRunOr(arguments.norm_weight, column, arguments.width, 1);
        BALLAST_UNROLL
        for (int i = 0; i < kRun; ++i) {
          squares = fmaf(x[i], x[i], squares);
          x[i] *= weights[i];
        }
      }
      StoreFloats(x, shared.Inputs(token, at / 2, at % 2));
    }
  }

  static BALLAST_DEVICE void Multiply(const FourUnits<typename Format::Run>& stored, int unit, int tokens,
                                      Sums& sums, Shared& shared) {
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      std::array<Floats, kLinesOfThread> weights;
      BALLAST_UNROLL
      for (int line = 0; line < kLinesOfThread; ++line) weights[line] = stored[line][run].Widen();
      BALLAST_UNROLL
      for (int token = 0; token < kTokens; ++token) {
        if (token > 0 && token >= tokens) continue;
        const Floats x = LoadFloats(shared.Inputs(token, unit, run));
        BALLAST_UNROLL
        for (int line = 0; line < kLinesOfThread; ++line) {
          BALLAST_UNROLL
          for (int i = 0; i < kRun; ++i) sums[token][line] = fmaf(weights[line][i], x[i], sums[token][line]);
        }
      }
    }
  }

  // As Reordering::Stored().
  static BALLAST_DEVICE int OutputOf(const ProductPiece& piece, int line) {
    if (line < piece.order_first || line >= piece.order_end) return line;
    const int within = (line - piece.order_first) % (piece.order_major * piece.order_minor * piece.order_run);
    const int runs = within / piece.order_run;
    return line - within +
           (runs % piece.order_minor * piece.order_major + runs / piece.order_minor) * piece.order_run +
           within % piece.order_run;
  }

  // A thread for each result.
  static BALLAST_DEVICE void Finish(const Arguments& arguments, const ProductPiece& piece, int first_line,
                                    Shared& shared) {
    const int token = ThreadIndex() / kProductLines;
    const int line = ThreadIndex() % kProductLines;
    if (token >= piece.tokens || first_line + line >= piece.lines) return;
    float result = 0;
    for (int i = 0; i < kUnitsAtOnce; ++i) result += shared.SumsOf(token, line)[i];
    if (arguments.normalizes) {
      float squares = 0;
      for (const float part : shared.squares[token]) squares += part;
      result /= sqrtf(squares / static_cast<float>(arguments.width) + arguments.epsilon);
    }
    const int output = OutputOf(piece, piece.first_line + first_line + line);
    result = fmaf(result, arguments.scale, ReadOr(piece.bias, output, 0));
    if (arguments.outcome == Outcome::kAdd) result += Read(piece.y, token, output);
    if (arguments.outcome == Outcome::kGate)
      result *= Apply(arguments.function, Read(piece.y, token, output));
    Write(piece.y, token, output, result);
  }
};

// Decodes quantized lines, for cuBLAS to multiply many tokens by.
template <typename Format>
struct Expansion {
  static constexpr KernelId kId{KernelKind::kExpansion, Format::kNumber};
  static constexpr int kThreads = kLineGroups * kUnitsAtOnce;
  using Arguments = ExpansionArguments;
  struct Shared {};

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    const WeightReader<Format> reader;
    const int first = BlockIndex().x * kProductLines + reader.line;
    const int unit = BlockIndex().y * kUnitsAtOnce + reader.unit;
    if (unit * kUnitColumns >= arguments.width) return;
    const auto stored = Format::ReadFour(
        {arguments.weights, arguments.row_bytes, arguments.lines, arguments.width}, first, unit);
    BALLAST_UNROLL
    for (int i = 0; i < kLinesOfThread; ++i) {
      if (first + i >= arguments.lines) continue;
      BALLAST_UNROLL
      for (int run = 0; run < 2; ++run)
        WriteRun(arguments.to, first + i, Format::Column(unit, run), arguments.width, stored[i][run].Widen());
    }
  }
};

}  // namespace ballast::gpu
