#include "core/kernels/delta_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/delta_rule.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// The columns of a head's state do not depend on each other, so it is stored and advanced in strips,
// [key_size][columns]. A strip of four vectors gives eight independent sums, which keeps the multipliers
// busy, and it stays in the L1 cache while a run of tokens passes through it.
constexpr int64_t kStripVectors = 4;
constexpr int64_t kRunTokens = 32;

// What all the strips of a head need of one token. The query and the key are left at their own length, and
// the factors that normalize them are applied to the sums instead.
struct TokenTerms {
  const float* query;
  const float* key;
  const float* values;
  float* out;
  float decay;
  float strength;
  float key_factor;
  float query_factor;
  float overlap;  // query . key
};

HWY_INLINE TokenTerms TermsOf(const DeltaRule& rule, int64_t head, int64_t token) {
  const DeltaHeads& sizes = rule.sizes;
  const float* query = rule.qkv[token] + head / (sizes.heads / sizes.key_heads) * sizes.key_size;
  const float* key = query + sizes.key_width();
  Vector query_squares = hn::Zero(kTag);
  Vector key_squares = hn::Zero(kTag);
  Vector overlap = hn::Zero(kTag);
  ForEachVector(sizes.key_size, [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector q = LoadWide(query + at, count);
    const Vector k = LoadWide(key + at, count);
    query_squares = hn::MulAdd(q, q, query_squares);
    key_squares = hn::MulAdd(k, k, key_squares);
    overlap = hn::MulAdd(q, k, overlap);
  });
  const float dt = rule.dt[token][head] + rule.dt_bias[head];
  const float step = dt > 20 ? dt : std::log1p(std::exp(dt));
  // The floor keeps the state clear of subnormal numbers, which are slow.
  constexpr float kLeastExponent = -60;
  return {.query = query,
          .key = key,
          .values = rule.qkv[token] + 2 * sizes.key_width() + head * sizes.value_size,
          .out = rule.out[token] + head * sizes.value_size,
          .decay = std::exp(std::max(rule.a[head] * step, kLeastExponent)),
          .strength = 1 / (1 + std::exp(-rule.strengths[token][head])),
          .key_factor = 1 / std::sqrt(hn::ReduceSum(kTag, key_squares) + kDeltaEpsilon),
          .query_factor = 1 / std::sqrt((hn::ReduceSum(kTag, query_squares) + kDeltaEpsilon) *
                                        static_cast<float>(sizes.key_size)),
          .overlap = hn::ReduceSum(kTag, overlap)};
}

// Advances the strip that begins at `column`: kVectors vectors of `lanes` columns each. One pass reads the
// old state with both the key and the query, since the output follows from those, and a second pass writes
// it.
template <int64_t kVectors>
HWY_INLINE void AdvanceStrip(std::span<const TokenTerms> run, int64_t key_size, int64_t column, int64_t lanes,
                             float* head_state) {
  float* const strip = head_state + column * key_size;
  for (const TokenTerms token : run) {
    std::array<Vector, kVectors> recalled;
    std::array<Vector, kVectors> read;
    recalled.fill(hn::Zero(kTag));
    read.fill(hn::Zero(kTag));
    for (int64_t row = 0; row < key_size; ++row) {
      const Vector key = hn::Set(kTag, token.key[row]);
      const Vector query = hn::Set(kTag, token.query[row]);
      for (int64_t i = 0; i < kVectors; ++i) {
        const Vector state = Settled(LoadWide(strip + (row * kVectors + i) * lanes, lanes));
        recalled[i] = hn::MulAdd(state, key, recalled[i]);
        read[i] = hn::MulAdd(state, query, read[i]);
      }
    }

    const Vector decay = hn::Set(kTag, token.decay);
    std::array<Vector, kVectors> change;
    for (int64_t i = 0; i < kVectors; ++i) {
      const int64_t at = column + i * lanes;
      const Vector error = hn::NegMulAdd(recalled[i], hn::Set(kTag, token.decay * token.key_factor),
                                         LoadWide(token.values + at, lanes));
      change[i] = hn::Mul(error, hn::Set(kTag, token.strength * token.key_factor));
      const Vector out = hn::MulAdd(change[i], hn::Set(kTag, token.overlap), hn::Mul(read[i], decay));
      Store(hn::Mul(out, hn::Set(kTag, token.query_factor)), token.out + at, lanes);
    }

    for (int64_t row = 0; row < key_size; ++row) {
      const Vector key = hn::Set(kTag, token.key[row]);
      for (int64_t i = 0; i < kVectors; ++i) {
        float* const state = strip + (row * kVectors + i) * lanes;
        Store(hn::MulAdd(change[i], key, hn::Mul(LoadWide(state, lanes), decay)), state, lanes);
      }
    }
  }
}

HWY_FLATTEN void AdvanceHead(const DeltaRule& rule, int64_t head) {
  const int64_t key_size = rule.sizes.key_size;
  const int64_t columns = rule.sizes.value_size;
  float* const state = rule.state + head * key_size * columns;
  std::array<TokenTerms, kRunTokens> terms;
  for (int64_t first = 0; first < rule.qkv.count; first += kRunTokens) {
    const std::span run(terms.data(), std::min(kRunTokens, rule.qkv.count - first));
    for (int64_t i = 0; i < std::ssize(run); ++i) run[i] = TermsOf(rule, head, first + i);
    int64_t column = 0;
    for (; column + kStripVectors * kLanes <= columns; column += kStripVectors * kLanes)
      AdvanceStrip<kStripVectors>(run, key_size, column, kLanes, state);
    ForEachVector(columns - column, [&](int64_t at, int64_t count) HWY_ATTR {
      AdvanceStrip<1>(run, key_size, column + at, count, state);
    });
  }
}

void AdvanceHeads(const DeltaRule& rule) {
  ParallelFor(rule.sizes.heads, [&](int64_t head) HWY_ATTR { AdvanceHead(rule, head); });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(AdvanceHeads);

void ApplyDeltaRule(const DeltaRule& rule) { HWY_DYNAMIC_DISPATCH(AdvanceHeads)(rule); }

}  // namespace ballast
#endif
