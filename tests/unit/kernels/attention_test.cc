#include "core/kernels/attention.h"

#include <cmath>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Attending = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Attending, testing::ValuesIn(AvailableInstructionSets()));

void ExpectPlainAttention(const Attention& a, const Rows& keys, const Rows& values, int64_t token,
                          int64_t head) {
  const KvLayout& layout = a.state.layout;
  const int64_t size = layout.head_size;
  const int64_t shared = head / (a.queries.width / size / layout.heads) * size;
  const int64_t end = a.causal ? a.length - a.queries.count + token + 1 : a.length;
  std::vector<double> mixed(size);
  double total = a.sinks == nullptr ? 0 : std::exp(a.sinks[head]);
  for (int64_t seen = a.window > 0 ? std::max<int64_t>(end - a.window, 0) : 0; seen < end; ++seen) {
    double score = 0;
    for (int64_t i = 0; i < size; ++i)
      score += a.queries[token][head * size + i] * Rounded(keys[seen][shared + i], layout.dtype);
    const double weight = std::exp(score * a.scale);
    total += weight;
    for (int64_t i = 0; i < size; ++i) mixed[i] += weight * Rounded(values[seen][shared + i], layout.dtype);
  }
  for (int64_t i = 0; i < size; ++i) ASSERT_NEAR(a.out[token][head * size + i], mixed[i] / total, 2e-5);
}

TEST_P(Attending, MatchesAPlainSoftmax) {
  for (int round = 0; round < 45; ++round) {
    const KvLayout layout{dice.Roll(1, 2), dice.Roll(1, 70), kDTypes[round % 3]};
    const int64_t heads = layout.heads * dice.Roll(1, 4);
    const int64_t length = dice.Roll(1, 100);
    const int64_t count = round % 2 == 0 ? 1 : dice.Roll(1, std::min<int64_t>(length, 20));
    const RandomRows keys(dice, length, layout.heads * layout.head_size);
    const RandomRows values(dice, length, layout.heads * layout.head_size);
    const RandomRows queries(dice, count, heads * layout.head_size);
    const RandomRows out(dice, count, heads * layout.head_size);
    const AnonymousBuffer storage(CeilDiv(length, kBlockTokens) * layout.block_bytes());
    std::vector<std::byte*> blocks;
    for (int64_t at = 0; at < storage.size(); at += layout.block_bytes())
      blocks.push_back(storage.data() + at);

    const RandomRows sinks(dice, 1, heads);
    const bool causal = round % 5 != 0;
    const Attention attention{queries.rows,
                              out.rows,
                              {layout, blocks},
                              length,
                              causal,
                              causal ? dice.Roll(0, 1) * dice.Roll(1, 50) : 0,
                              1.5F,
                              round % 4 < 2 ? sinks.rows[0] : nullptr};
    const int64_t past = length - count;
    StoreKv(attention.state, 0, keys.rows.Slice(0, past), values.rows.Slice(0, past));
    StoreKv(attention.state, past, keys.rows.Slice(past, count), values.rows.Slice(past, count));
    Attend({&attention, 1});
    SCOPED_TRACE(round);
    for (int64_t i = 0; i < count * heads; ++i)
      ExpectPlainAttention(attention, keys.rows, values.rows, i / heads, i % heads);

    // A block at a time, as spilled state comes, gives the same bits.
    const RandomRows carry(dice, count, 2 * heads);
    const RandomRows in_runs(dice, count, heads * layout.head_size);
    for (int64_t block = 0; block < std::ssize(blocks); ++block) {
      const Attention run{queries.rows, in_runs.rows,    {layout, {&blocks[block], 1}, block},
                          length,       causal,          attention.window,
                          1.5F,         attention.sinks, carry.rows,
                          block > 0};
      Attend({&run, 1});
    }
    for (int64_t token = 0; token < count; ++token) {
      ASSERT_TRUE(std::equal(out.rows[token], out.rows[token] + out.rows.width, in_runs.rows[token]));
    }
  }
}

}  // namespace
}  // namespace ballast
