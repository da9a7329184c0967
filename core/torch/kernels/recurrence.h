#pragma once

// The recurrent layers. Each keeps its part of a sequence's state in registers, and goes token by token, so
// neither snapshots nor the size of a step change a bit.

#include <array>
#include <cmath>

#include "core/kernels/scan_spec.h"
#include "core/torch/kernels/arithmetic.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/kernels/values.h"

namespace ballast::gpu {

// Calls advance(row) for each token of the block's sequence. `own` is this thread's part of the state, and
// place(i) is where own[i] lies in the state, or negative if it is no part of it.
template <size_t kCount, typename Place, typename Advance>
BALLAST_DEVICE void Recur(const RecurrentTable& table, std::array<float, kCount>& own, const Place& place,
                          const Advance& advance) {
  const RecurrentSequence sequence = table.sequences[BlockIndex().z];
  std::byte* const state = sequence.state + table.state_offset;
  const auto store = [&](std::byte* to) {
    BALLAST_UNROLL
    for (int i = 0; i < int{kCount}; ++i) {
      if (place(i) >= 0) At<float>(to + 4 * place(i)) = own[i];
    }
  };
  BALLAST_UNROLL
  for (int i = 0; i < int{kCount}; ++i) own[i] = place(i) >= 0 ? At<float>(state + 4 * place(i)) : 0;
  for (int index = sequence.first_leg; index < sequence.first_leg + sequence.legs; ++index) {
    const Leg leg = table.legs[index];
    for (int row = leg.first_row; row < leg.first_row + leg.rows; ++row) advance(row);
    if (leg.snapshot != nullptr) store(leg.snapshot + table.snapshot_offset);
  }
  store(state);
}

// A thread has a channel.
struct Convolution {
  static constexpr KernelId kId{KernelKind::kConvolution};
  static constexpr int kThreads = kConvolvedChannels;
  static constexpr int kPast = kWidestConvolution - 1;
  using Arguments = ConvolutionArguments;
  struct Shared {};

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    const int channel = BlockIndex().x * kThreads + ThreadIndex();
    if (channel >= arguments.channels) return;
    // A narrower one is the widest, without its first taps.
    const int absent = kPast + 1 - arguments.width;
    const auto place = [&](int i) { return i < absent ? -1 : (i - absent) * arguments.channels + channel; };
    std::array<float, kPast + 1> taps;
    BALLAST_UNROLL
    for (int i = 0; i <= kPast; ++i) taps[i] = i < absent ? 0 : Read(arguments.taps, 0, place(i));
    const float bias = ReadOr(arguments.bias, channel, 0);

    std::array<float, kPast> past;
    Recur(arguments.table, past, place, [&](int row) {
      const float input = Read(arguments.x, row, channel);
      float sum = fmaf(input, taps[kPast], bias);
      BALLAST_UNROLL
      for (int i = 0; i < kPast; ++i) {
        if (i >= absent) sum = fmaf(past[i], taps[i], sum);
        past[i] = i + 1 < kPast ? past[i + 1] : input;
      }
      Write(arguments.x, row, channel, arguments.silu != 0 ? sum * Sigmoid(sum) : sum);
    });
  }
};

// Eight lanes share a column of the state, and each has every eighth of its values.
struct ColumnOfState {
  static constexpr int kLanes = 8;
  static constexpr int kThreads = kStateColumns * kLanes;
  static constexpr int kOwn = kLongestStateColumn / kLanes;
  using Own = std::array<float, kOwn>;
  struct Shared {};

  static BALLAST_DEVICE int Column() { return BlockIndex().x * kStateColumns + ThreadIndex() / kLanes; }
  static BALLAST_DEVICE int IndexOf(int own) { return own * kLanes + ThreadIndex() % kLanes; }
};

// A column is a channel. Threads past the last one repeat it and write nothing, since a warp shuffles as one.
struct Scan : ColumnOfState {
  static constexpr KernelId kId{KernelKind::kScan};
  using Arguments = ScanArguments;

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    const bool exists = Column() < arguments.channels;
    const int channel = Least(Column(), arguments.channels - 1);
    const int size = arguments.state_size;
    const bool has_heads = arguments.heads > 0;
    const int head = has_heads ? channel / (arguments.channels / arguments.heads) : channel;
    const int first = channel / (arguments.channels / arguments.groups) * size;  // In b and c.
    const float bias = ReadOr(arguments.dt_bias, head, 0);
    const float skip = Read(arguments.d, 0, head);
    Own rates;
    BALLAST_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      const int at = has_heads ? head : Least(IndexOf(i), size - 1) * arguments.channels + channel;
      rates[i] = Read(arguments.a, 0, at);
    }

    Own state;
    const auto place = [&](int i) { return exists && IndexOf(i) < size ? channel * size + IndexOf(i) : -1; };
    Recur(arguments.table, state, place, [&](int row) {
      const float x = Read(arguments.x, row, channel);
      const float step =
          Clamp(Softplus(Read(arguments.dt, row, head) + bias), arguments.least_dt, arguments.most_dt);
      float kept = 0;
      float sum = 0;
      BALLAST_UNROLL
      for (int i = 0; i < kOwn; ++i) {
        if (IndexOf(i) >= size) continue;
        if (i == 0 || !has_heads) kept = expf(step * rates[i]);
        state[i] = fmaf(state[i], kept, step * x * Read(arguments.b, row, first + IndexOf(i)));
        sum = fmaf(state[i], Read(arguments.c, row, first + IndexOf(i)), sum);
      }
      sum = SumOfLanes<kLanes>(sum);
      if (exists && IndexOf(0) == 0) Write(arguments.y, row, channel, fmaf(x, skip, sum));
    });
  }
};

// A column is one of a head's values, and has a value for each of the keys' columns.
struct DeltaRule : ColumnOfState {
  static constexpr KernelId kId{KernelKind::kDeltaRule};
  using Arguments = DeltaRuleArguments;

  // Returns the inverse of its length.
  static BALLAST_DEVICE float ReadVector(const Arguments& arguments, int row, int first, Own& own) {
    float squares = 0;
    BALLAST_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      own[i] = IndexOf(i) < arguments.key_size ? Read(arguments.qkv, row, first + IndexOf(i)) : 0;
      squares = fmaf(own[i], own[i], squares);
    }
    return 1 / sqrtf(SumOfLanes<kLanes>(squares) + kDeltaEpsilon);
  }

  static BALLAST_DEVICE float Dot(const Own& one, const Own& other) {
    float sum = 0;
    BALLAST_UNROLL
    for (int i = 0; i < kOwn; ++i) sum = fmaf(one[i], other[i], sum);
    return SumOfLanes<kLanes>(sum);
  }

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& /*shared*/) {
    const bool exists = Column() < arguments.value_size;
    const int head = BlockIndex().y;
    const int output = head * arguments.value_size + Least(Column(), arguments.value_size - 1);
    const int key_width = arguments.key_heads * arguments.key_size;
    const int first_query = head / (arguments.heads / arguments.key_heads) * arguments.key_size;
    const float bias = Read(arguments.dt_bias, 0, head);
    const float rate = Read(arguments.a, 0, head);

    Own state;
    const auto place = [&](int i) {
      if (!exists || IndexOf(i) >= arguments.key_size) return -1;
      return (head * arguments.key_size + IndexOf(i)) * arguments.value_size + Column();
    };
    Recur(arguments.table, state, place, [&](int row) {
      const float kept = expf(Softplus(Read(arguments.dt, row, head) + bias) * rate);
      Own vector;
      const float of_key = ReadVector(arguments, row, key_width + first_query, vector);
      const float recalled = Dot(state, vector) * kept * of_key;
      const float change = (Read(arguments.qkv, row, 2 * key_width + output) - recalled) *
                           Sigmoid(Read(arguments.strengths, row, head));
      BALLAST_UNROLL
      for (int i = 0; i < kOwn; ++i) state[i] = fmaf(state[i], kept, vector[i] * (change * of_key));
      const float of_query = ReadVector(arguments, row, first_query, vector);
      const float read = Dot(state, vector) * of_query / sqrtf(static_cast<float>(arguments.key_size));
      if (exists && IndexOf(0) == 0) Write(arguments.y, row, output, read);
    });
  }
};

}  // namespace ballast::gpu
