#pragma once

// The kernels that work on each token's row by itself.

#include <cmath>

#include "core/torch/kernels/arithmetic.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/kernels/values.h"

namespace ballast::gpu {

struct Norm {
  static constexpr KernelId kId{KernelKind::kNorm};
  static constexpr int kThreads = 128;
  using Arguments = NormArguments;
  struct Shared {
    BlockSum<kThreads> values, squares;
  };

  // Calls visit(column, run) for this thread's runs of the block's values, which have zeros past the end.
  template <typename Visit>
  static BALLAST_DEVICE void ForOwnRuns(const Arguments& arguments, const Visit& visit) {
    const int first = BlockIndex().x * arguments.width;
    for (int at = ThreadIndex() * kRun; at < arguments.width; at += kThreads * kRun)
      visit(at, ReadRun(arguments.x, BlockIndex().y, first + at, first + arguments.width));
  }

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& shared) {
    const int width = arguments.width;
    float mean = 0;
    if (arguments.centred != 0) {
      ForOwnRuns(arguments, [&](int /*at*/, const Floats& run) {
        BALLAST_UNROLL
        for (const float value : run) mean += value;
      });
      mean = shared.values.Of(mean) / static_cast<float>(width);
    }
    float squares = 0;
    ForOwnRuns(arguments, [&](int at, const Floats& run) {
      BALLAST_UNROLL
      for (int i = 0; i < kRun; ++i) squares += at + i < width ? (run[i] - mean) * (run[i] - mean) : 0;
    });
    const float factor =
        1 / sqrtf(shared.squares.Of(squares) / static_cast<float>(width) + arguments.epsilon);

    const int first = BlockIndex().x * width;
    const int first_weight = BlockIndex().x * arguments.weight_step;
    ForOwnRuns(arguments, [&](int at, Floats run) {
      const Floats weights = ReadRunOr(arguments.weight, first_weight + at, first_weight + width, 1);
      const Floats biases = ReadRunOr(arguments.bias, at, width, 0);
      BALLAST_UNROLL
      for (int i = 0; i < kRun; ++i) run[i] = fmaf((run[i] - mean) * factor, weights[i], biases[i]);
      WriteRun(arguments.y, BlockIndex().y, first + at, first + width, run);
    });
  }
};

// Each thread of the kernels that follow has one run of a row.
struct RunOfRow {
  static constexpr int kThreads = kBlockColumns / kRun;
  struct Shared {};

  static BALLAST_DEVICE int Row() { return BlockIndex().y; }
  static BALLAST_DEVICE int Column() { return BlockIndex().x * kBlockColumns + ThreadIndex() * kRun; }
};

struct Elementwise : RunOfRow {
  static constexpr KernelId kId{KernelKind::kElementwise};
  using Arguments = ElementwiseArguments;

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    if (Column() >= arguments.width) return;
    Floats x = ReadRun(arguments.x, Row(), Column(), arguments.width);
    Floats other{};
    float of_row = 1;
    if (arguments.role == Operand::kFactor || arguments.role == Operand::kTerm)
      other = ReadRun(arguments.other, Row(), Column(), arguments.width);
    if (arguments.role == Operand::kFactorOfRow) of_row = Read(arguments.other, Row(), 0);
    if (arguments.role == Operand::kGateOfRow) of_row = Sigmoid(Read(arguments.other, Row(), 0));
    BALLAST_UNROLL
    for (int i = 0; i < kRun; ++i) {
      x[i] = Apply(arguments.function, x[i] * arguments.scale);
      x[i] = arguments.role == Operand::kTerm
                 ? x[i] + other[i]
                 : x[i] * (arguments.role == Operand::kFactor ? other[i] : of_row);
    }
    WriteRun(arguments.x, Row(), Column(), arguments.width, x);
  }
};

struct Selection : RunOfRow {
  static constexpr KernelId kId{KernelKind::kSelection};
  using Arguments = SelectionArguments;

  // Where a column of interleaved parts goes.
  static BALLAST_DEVICE int Deinterleaved(const Arguments& arguments, int column) {
    const int within = column % arguments.period;
    int first = 0;
    for (const int part : arguments.parts) {
      if (within < first + part)
        return arguments.width / arguments.period * first + column / arguments.period * part + within - first;
      first += part;
    }
    return column;
  }

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    if (Column() >= arguments.width) return;
    const Floats run = ReadRun(arguments.from, arguments.rows == nullptr ? Row() : arguments.rows[Row()],
                               Column(), arguments.width);
    if (arguments.period == 0) {
      WriteRun(arguments.to, Row(), Column(), arguments.width, run);
      return;
    }
    BALLAST_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (Column() + i < arguments.width)
        Write(arguments.to, Row(), Deinterleaved(arguments, Column() + i), run[i]);
    }
  }
};

struct ExpertGate : RunOfRow {
  static constexpr KernelId kId{KernelKind::kExpertGate};
  using Arguments = ExpertGateArguments;

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    const float limit = arguments.clamp;
    for (int at = Column(); at < Least(Column() + kRun, arguments.width); ++at) {
      const float gate = Read(arguments.both, Row(), arguments.interleaved ? 2 * at : at);
      const float factor =
          Read(arguments.both, Row(), arguments.interleaved ? 2 * at + 1 : arguments.width + at);
      Write(arguments.to, Row(), at,
            arguments.clamps ? Apply(ActivationFunction::kQuickGelu, gate > limit ? limit : gate) *
                                   (Clamp(factor, -limit, limit) + 1)
                             : Apply(arguments.function, gate) * factor);
    }
  }
};

struct ExpertSum : RunOfRow {
  static constexpr KernelId kId{KernelKind::kExpertSum};
  using Arguments = ExpertSumArguments;

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    if (Column() >= arguments.width) return;
    Floats sum{};
    for (int pick = Row() * arguments.per_token; pick < (Row() + 1) * arguments.per_token; ++pick) {
      const Floats result = ReadRun(arguments.results, arguments.rows[pick], Column(), arguments.width);
      BALLAST_UNROLL
      for (int i = 0; i < kRun; ++i) {
        sum[i] = fmaf(result[i], arguments.weights[pick], sum[i]);
        if ((BitsOfFloat(result[i]) & 0x7F800000) == 0x7F800000) arguments.faults[pick] = 1;
      }
    }
    WriteRun(arguments.sum, Row(), Column(), arguments.width, sum);
  }
};

}  // namespace ballast::gpu
