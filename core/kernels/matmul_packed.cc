// Tokens lie along the vector lanes and weights are broadcast. So the weights need no transposing in either
// layout, only widening, and each output is one chain of multiply-adds in input order: its bits do not depend
// on the tiling, the threads or the other tokens.

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/kernels/amx.h"
#include "core/kernels/matmul.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_packed.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// A tile's sums stay in registers: 12 of 16, or 24 of the 32 that AVX-512 and NEON have.
constexpr int64_t kTileOutputs = (kLanes == 16 || HWY_ARCH_ARM_A64) ? 12 : 6;
constexpr int64_t kTileTokens = 2 * kLanes;

// A panel of widened weights is used for up to kPanelTokens. One tile of inputs, 12 KiB with AVX2, stays in
// the L1 cache while the panel passes by.
constexpr int64_t kPanelOutputs = 48;
constexpr int64_t kPanelInputs = kLanes == 16 ? 128 : 192;
constexpr int64_t kPanelTokens = 256;

// The distances in a panel between the weights of adjacent outputs, and of adjacent inputs.
template <bool kInputMajor>
constexpr int64_t kOutputStep = kInputMajor ? 1 : kPanelInputs;
template <bool kInputMajor>
constexpr int64_t kInputStep = kInputMajor ? kPanelOutputs : 1;

// Memory is asked for after each run of this many inputs. In larger bursts the requests would fill the CPU's
// queue, and arithmetic would wait for them.
constexpr int64_t kInputsInRun = 16;

// Asks for rows that are needed next, `pace` cache lines at a time.
struct Lookahead {
  const std::byte* line = nullptr;
  int64_t lines_per_row = 0;
  int64_t row_bytes = 0;
  int64_t rows = 0;
  int64_t pace = 0;
  int64_t at = 0;

  void SpreadOver(int64_t advances) { pace = CeilDiv(lines_per_row * rows, advances); }

  HWY_INLINE void Advance() {
    for (int64_t lines = pace; lines > 0 && rows > 0; --lines) {
      __builtin_prefetch(line + at * 64, 0, 2);
      if (++at < lines_per_row) continue;
      at = 0;
      line += row_bytes;
      --rows;
    }
  }
};

// A tile whose tokens fit one vector leaves out the other.
template <bool kInputMajor, int64_t kVectors>
HWY_INLINE void MultiplyTile(const float* HWY_RESTRICT panel, int64_t output_step,
                             const float* HWY_RESTRICT x, int64_t inputs, bool first,
                             float* HWY_RESTRICT tile, Lookahead& weights, const float*& next_x) {
  const auto place = [&](int64_t i) { return tile + i / kVectors * kTileTokens + i % kVectors * kLanes; };
  std::array<Vector, kVectors * kTileOutputs> sums;
#pragma GCC unroll 24
  for (int64_t i = 0; i < kVectors * kTileOutputs; ++i)
    sums[i] = first ? hn::Zero(kTag) : hn::Load(kTag, place(i));
  const auto add = [&](int64_t k) HWY_ATTR {
    std::array<Vector, kVectors> tokens;
    for (int64_t v = 0; v < kVectors; ++v) tokens[v] = hn::Load(kTag, x + k * kTileTokens + v * kLanes);
#pragma GCC unroll 12
    for (int64_t n = 0; n < kTileOutputs; ++n) {
      const Vector weight = hn::Set(kTag, panel[n * output_step + k * kInputStep<kInputMajor>]);
#pragma GCC unroll 2
      for (int64_t v = 0; v < kVectors; ++v)
        sums[kVectors * n + v] = hn::MulAdd(weight, tokens[v], sums[kVectors * n + v]);
    }
  };
  int64_t k = 0;
  while (k + kInputsInRun <= inputs) {
    weights.Advance();
    // The panel's tiles ask for the next tile of tokens between them.
    for (int64_t line = 0; line < kInputsInRun * kTileTokens * kTileOutputs / kPanelOutputs / 16;
         ++line, next_x += 16)
      __builtin_prefetch(next_x, 0, 2);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kInputsInRun; ++i) add(k++);
  }
  for (; k < inputs; ++k) add(k);
#pragma GCC unroll 24
  for (int64_t i = 0; i < kVectors * kTileOutputs; ++i) hn::Store(sums[i], kTag, place(i));
}

// A panel whose products go to `sums`. `x` is its inputs in the first tile of tokens, and `next_x` the next
// panel's.
struct PanelWork {
  const float* panel;
  int64_t stride;  // Of the weights' own rows.
  int64_t outputs;
  int64_t inputs;
  const float* x;
  const float* next_x;
  int64_t tile_stride;
  int64_t tokens;
  bool first;
  float* sums;
};

// With `kReadsInPlace`, the panel is not a copy but the output-major f32 weights themselves.
template <bool kInputMajor, bool kReadsInPlace = false>
struct OnVectors {
  static constexpr bool kInPlace = kReadsInPlace;
  static constexpr int64_t kInputFloats = kTileTokens;

  static HWY_INLINE void Multiply(const PanelWork& w, Lookahead& weights) {
    const int64_t output_step = kInPlace ? w.stride : kOutputStep<kInputMajor>;
    const int64_t tiles = CeilDiv(w.tokens, kTileTokens);
    weights.SpreadOver(tiles * CeilDiv(w.outputs, kTileOutputs) * CeilDiv(w.inputs, kInputsInRun));
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const float* tokens = w.x + tile * w.tile_stride;
      const float* next_x = tile + 1 < tiles ? tokens + w.tile_stride : w.next_x;
      WithCount<2>(CeilDiv(w.tokens - tile * kTileTokens, kLanes), [&](auto vectors) HWY_ATTR {
        for (int64_t n = 0; n < w.outputs; n += kTileOutputs) {
          MultiplyTile<kInputMajor, decltype(vectors)::value>(
              w.panel + n * output_step, output_step, tokens, w.inputs, w.first,
              w.sums + (tile * kPanelOutputs + n) * kTileTokens, weights, next_x);
        }
      });
    }
  }
};

#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
// For split inputs, where an input of a panel is a pair of weights. Registers 0 to 2 hold the sums of one
// vector of tokens, 3 to 5 a run of the panel, and 6 and 7 both parts of that run of the tokens.
struct OnAmx : amx::Registers {
  static constexpr bool kInPlace = false;
  static constexpr int64_t kInputFloats = 2 * kTileTokens;
  static_assert(kPanelOutputs == 3 * amx::kRows && kInputsInRun == amx::kRows);
  static constexpr int64_t kTokenBytes = kTileTokens * sizeof(float);

  template <typename Visit>
  static HWY_INLINE void ForEachThird(const Visit& visit) {
    visit(std::integral_constant<int, 0>());
    visit(std::integral_constant<int, 1>());
    visit(std::integral_constant<int, 2>());
  }

  static HWY_INLINE void AddRun(const float* panel, const float* x) {
    amx::Load<6>(x, 2 * kTokenBytes);
    amx::Load<7>(x + kTileTokens, 2 * kTokenBytes);
    ForEachThird([&](auto i) HWY_ATTR {
      amx::Load<3 + i>(panel + i * amx::kRows * kPanelInputs, kPanelInputs * sizeof(float));
      amx::AddProducts<i, 3 + i, 6>();
    });
    ForEachThird([&](auto i) HWY_ATTR { amx::AddProducts<i, 3 + i, 7>(); });
  }

  static HWY_INLINE void Multiply(const PanelWork& w, Lookahead& weights) {
    weights.SpreadOver(CeilDiv(w.tokens, kLanes) * CeilDiv(w.inputs, kInputsInRun));
    for (int64_t token = 0; token < w.tokens; token += kLanes) {
      const float* x = w.x + token / kTileTokens * w.tile_stride + token % kTileTokens;
      float* sums = w.sums + token / kTileTokens * kPanelOutputs * kTileTokens + token % kTileTokens;
      ForEachThird([&](auto i) HWY_ATTR {
        w.first ? amx::Zero<i>() : amx::Load<i>(sums + i * amx::kRows * kTileTokens, kTokenBytes);
      });
      int64_t k = 0;
      for (; k + kInputsInRun <= w.inputs; k += kInputsInRun) {
        AddRun(w.panel + k, x + k * kInputFloats);
        weights.Advance();
      }
      if (k < w.inputs) {
        // The panel is padded with zeros, but what follows the tokens may not be a number.
        HWY_ALIGN std::array<float, kInputsInRun * kInputFloats> padded{};
        std::copy_n(x + k * kInputFloats, (w.inputs - k) * kInputFloats - kLanes, padded.begin());
        AddRun(w.panel + k, padded.data());
      }
      ForEachThird([&](auto i) HWY_ATTR { amx::Store<i>(sums + i * amx::kRows * kTileTokens, kTokenBytes); });
    }
  }
};
#endif

// Widens `rows` runs of `count` elements. Each run is padded with zeros to a whole vector.
void WidenPanel(const std::byte* from, DType dtype, int64_t from_stride, int64_t rows, int64_t count,
                float* to, int64_t to_stride) {
  WithElement(dtype, [&](auto element) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* run = reinterpret_cast<const decltype(element)*>(from) + row * from_stride;
      ForEachVector(count, [&](int64_t at, int64_t lanes) HWY_ATTR {
        hn::Store(LoadWide(run + at, lanes), kTag, to + row * to_stride + at);
      });
    }
  });
}

// `sums` is [tile of tokens][output][token of the tile].
void WriteOutputs(const float* sums, const Rows& y, bool overwrite) {
  for (int64_t token = 0; token < y.count; token += kLanes) {
    const float* from = sums + token / kTileTokens * kPanelOutputs * kTileTokens + token % kTileTokens;
    ForEachVector(y.width, [&](int64_t at, int64_t count) HWY_ATTR {
      std::array<Vector, kLanes> square;
#pragma GCC unroll 16
      for (int64_t n = 0; n < kLanes; ++n)
        square[n] = hn::Load(kTag, from + (at + std::min(n, count - 1)) * kTileTokens);
      Transpose(square);
#pragma GCC unroll 16
      for (int64_t t = 0; t < kLanes; ++t) {
        if (token + t == y.count) break;
        float* to = y[token + t] + at;
        Store(overwrite ? square[t] : hn::Add(square[t], LoadWide(to, count)), to, count);
      }
    });
  }
}

// Computes the outputs from `begin` to `end`, a panel at a time, for up to kPanelTokens, whose tiles start at
// `x`.
template <bool kInputMajor, typename Unit>
HWY_FLATTEN void MultiplyPanels(const Product& p, const float* x, int64_t tile_stride, int64_t begin,
                                int64_t end, const Rows& y) {
  HWY_ALIGN std::array<float, kPanelOutputs * kPanelInputs> panel;
  HWY_ALIGN std::array<float, kPanelOutputs * kPanelTokens> sums;
  if ((end - begin) % kTileOutputs != 0) panel.fill(0);  // The last tile reads past the outputs there are.
  const int64_t element = SizeOf(p.dtype);
  const int64_t stride = kInputMajor ? p.y.width : p.x.width;
  const auto corner = [&](int64_t output, int64_t input) {
    return p.weights + (kInputMajor ? input * stride + output : output * stride + input) * element;
  };
  const Unit unit{};
  for (int64_t output = begin; output < end; output += kPanelOutputs) {
    const int64_t outputs = std::min(kPanelOutputs, end - output);
    for (int64_t input = 0; input < p.x.width; input += kPanelInputs) {
      const int64_t inputs = std::min(kPanelInputs, p.x.width - input);
      if constexpr (!Unit::kInPlace) {
        WidenPanel(corner(output, input), p.dtype, stride, kInputMajor ? inputs : outputs,
                   kInputMajor ? outputs : inputs, panel.data(), kInputMajor ? kPanelOutputs : kPanelInputs);
      }
      const float* weights =
          Unit::kInPlace ? reinterpret_cast<const float*>(corner(output, input)) : panel.data();
      const bool more = input + inputs < p.x.width;
      const int64_t next_inputs = std::min(kPanelInputs, p.x.width - (more ? input + inputs : 0));
      const int64_t runs = more || output + outputs < end ? (kInputMajor ? next_inputs : outputs) : 0;
      Lookahead next{more ? corner(output, input + inputs) : corner(output + outputs, 0),
                     CeilDiv((kInputMajor ? outputs : next_inputs) * element, 64) + 1, stride * element,
                     runs};
      unit.Multiply({weights, stride, outputs, inputs, x + input * Unit::kInputFloats,
                     x + (more ? input + inputs : 0) * Unit::kInputFloats, tile_stride, y.count, input == 0,
                     sums.data()},
                    next);
    }
    WriteOutputs(sums.data(), y.Columns(output, outputs), p.overwrite);
  }
}

void Packed(const Product& p, const PackedInput& packed, int64_t first_input) {
  // A task's first panel is not asked for ahead, which matters less the more tokens it serves.
  const int64_t task_bytes = p.y.count > 2 * kTileTokens ? 128 * kKiB : kMiB;
  const int64_t share =
      CeilDiv(p.y.width, ShareCount(p.x.width * p.y.width * SizeOf(p.dtype), p.y.count, task_bytes));
  const int64_t outputs =
      RoundUp(share, p.y.width < kPanelOutputs * ComputeThreads() ? kTileOutputs : kPanelOutputs);
  const int64_t tile_stride = packed.inputs * kTileTokens;
  auto multiply =
      p.input_major ? MultiplyPanels<true, OnVectors<true>> : MultiplyPanels<false, OnVectors<false>>;
  // A copy that is used only a few times costs more than it saves. Taller tiles always take one, since
  // their rows could compete for one set of the L1 cache.
  const bool in_place = kTileOutputs <= 6 && !p.input_major && !packed.split && p.dtype == DType::kF32 &&
                        p.y.count <= 64 && reinterpret_cast<uintptr_t>(p.weights) % alignof(float) == 0;
#if HWY_ARCH_X86_64 && HWY_TARGET == HWY_AVX3_DL
  if (packed.split) multiply = MultiplyPanels<false, OnAmx>;
#endif
  // One panel of tokens at a time, so that its inputs stay in the cache while the weights pass.
  const int64_t parts = CeilDiv(p.y.width, outputs);
  ParallelFor(parts * CeilDiv(p.y.count, kPanelTokens), [&](int64_t task) HWY_ATTR {
    const int64_t output = task % parts * outputs;
    const int64_t token = task / parts * kPanelTokens;
    const int64_t end = std::min(output + outputs, p.y.width);
    // A last tile that is not whole would read past the weights.
    const bool whole = (end - output) % kTileOutputs == 0;
    const auto own = in_place && whole ? MultiplyPanels<false, OnVectors<false, true>> : multiply;
    own(p, packed.data + token / kTileTokens * tile_stride + first_input * kTileTokens, tile_stride, output,
        end, p.y.Slice(token, std::min(kPanelTokens, p.y.count - token)));
  });
}

// The leading halves of `a` and `b`, as pairs.
HWY_INLINE Vector LeadingPairs(Vector a, Vector b) {
  constexpr hn::RebindToUnsigned<Tag> kBits;
  return hn::BitCast(kTag, hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(kBits, a)), hn::BitCast(kBits, b),
                                     hn::Set(kBits, 0xFFFF0000)));
}

HWY_INLINE void Split(std::array<Vector, kLanes>& square) {
  const Vector leading = hn::BitCast(kTag, hn::Set(hn::RebindToUnsigned<Tag>(), 0xFFFF0000));
  const auto rest = [&](Vector x) HWY_ATTR { return hn::Sub(x, hn::And(x, leading)); };
#pragma GCC unroll 8
  for (int64_t k = 0; k + 1 < kLanes; k += 2) {
    const Vector a = square[k];
    const Vector b = square[k + 1];
    square[k] = LeadingPairs(a, b);
    square[k + 1] = LeadingPairs(rest(a), rest(b));
  }
}

void Pack(const Rows& x, float* storage, bool split) {
  const auto pack_vector = [&](int64_t token) HWY_ATTR {
    float* to = storage + token / kTileTokens * x.width * kTileTokens + token % kTileTokens;
    ForEachVector(x.width, [&](int64_t at, int64_t count) HWY_ATTR {
      std::array<Vector, kLanes> square;
#pragma GCC unroll 16
      for (int64_t t = 0; t < kLanes; ++t)
        square[t] = LoadWide(x[std::min(token + t, x.count - 1)] + at, count);
      Transpose(square);
      if (split) Split(square);
#pragma GCC unroll 16
      for (int64_t k = 0; k < kLanes; ++k) {
        if (k < count) hn::Store(square[k], kTag, to + (at + k) * kTileTokens);
      }
    });
  };
  constexpr int64_t kTokensInTask = 16;  // So that threads share no cache line.
  ParallelFor(CeilDiv(x.count, kTokensInTask), [&](int64_t task) HWY_ATTR {
    const int64_t end = std::min((task + 1) * kTokensInTask, x.count);
    for (int64_t token = task * kTokensInTask; token < end; token += kLanes) pack_vector(token);
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(Pack);
HWY_EXPORT(Packed);

int64_t PackedInput::Floats(const Rows& x) { return RoundUp(x.count, 32) * x.width; }

PackedInput::PackedInput(const Rows& x, float* storage, bool in_two)
    : data(storage), inputs(x.width), split(in_two) {
  HWY_DYNAMIC_DISPATCH(Pack)(x, storage, split);
}

void MultiplyPacked(const Product& product, const PackedInput& packed, int64_t first_input) {
  Product moved = product;
  if (packed.split) {
    // A pair of bf16 is as large as a float, so panels move it as one.
    moved.x = product.x.Columns(0, product.x.width / 2);
    moved.dtype = DType::kF32;
  }
  HWY_DYNAMIC_DISPATCH(Packed)(moved, packed, first_input);
}

}  // namespace ballast
#endif
