#include "core/kernels/attention.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Attending = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Attending, testing::ValuesIn(AvailableInstructionSets()));

constexpr std::array kKvTypes = {KvType::kF32, KvType::kF16, KvType::kBF16, KvType::kInt8};

struct StoredKv {
  StoredKv(const KvLayout& form, int64_t tokens)
      : layout(form), storage(CeilDiv(tokens, kBlockTokens) * form.block_bytes()) {
    for (int64_t i = 0; i < CeilDiv(tokens, kBlockTokens); ++i)
      blocks.push_back(storage.data() + i * layout.block_bytes());
  }

  KvBlocks state() const { return {layout, blocks}; }

  KvLayout layout;
  AnonymousBuffer storage;
  std::vector<std::byte*> blocks;
};

// A product with Hadamard's matrix, entry by entry.
std::vector<double> PlainRotation(const std::vector<double>& head) {
  const size_t run = size_t{1} << std::countr_zero(head.size());
  std::vector<double> rotated(head.size());
  for (size_t i = 0; i < head.size(); ++i) {
    for (size_t j = 0; j < run; ++j) {
      const double sign = std::popcount(i % run & j) % 2 == 0 ? 1 : -1;
      rotated[i] += sign * head[i / run * run + j] / std::sqrt(run);
    }
  }
  return rotated;
}

// Replaces one head's key or value with what an int8 cache holds for it, which must be the nearest levels.
void ReadBackInt8(const StoredKv& cache, int64_t token, int64_t head, bool is_key, float* numbers) {
  const KvLayout& layout = cache.layout;
  const int64_t slot = token % kBlockTokens;
  const auto* keys =
      reinterpret_cast<int8_t*>(cache.blocks[token / kBlockTokens]) + head * layout.head_elements();
  const int8_t* values = keys + layout.key_elements();
  float scale = 0;
  Widen(values + layout.value_elements() + 2 * (is_key ? slot : kBlockTokens + slot), DType::kBF16, 1,
        &scale);
  std::vector<double> rotated = PlainRotation({numbers, numbers + layout.head_size});
  int largest = 0;
  for (int64_t i = 0; i < layout.head_size; ++i) {
    const int8_t level =
        is_key ? keys[i * kBlockTokens + slot] : values[slot * layout.padded_head_size() + i];
    ASSERT_NEAR(level, rotated[i] / scale, 0.501);
    rotated[i] = static_cast<double>(level) * scale;
    largest = std::max(largest, std::abs(level));
  }
  ASSERT_GE(largest, 126);
  std::ranges::copy(PlainRotation(rotated), numbers);
}

// Replaces keys or values with what the cache should hold for them.
void RoundAsStored(const StoredKv& cache, bool are_keys, const Rows& rows) {
  const std::optional<DType> dtype = FloatTypeOf(cache.layout.type);
  for (int64_t token = 0; token < rows.count; ++token) {
    for (int64_t i = 0; dtype && i < rows.width; ++i) rows[token][i] = Rounded(rows[token][i], *dtype);
    for (int64_t head = 0; !dtype && head < cache.layout.heads; ++head)
      ReadBackInt8(cache, token, head, are_keys, rows[token] + head * cache.layout.head_size);
  }
}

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
    for (int64_t i = 0; i < size; ++i) score += a.queries[token][head * size + i] * keys[seen][shared + i];
    const double weight = std::exp(score * a.scale);
    total += weight;
    for (int64_t i = 0; i < size; ++i) mixed[i] += weight * values[seen][shared + i];
  }
  for (int64_t i = 0; i < size; ++i) ASSERT_NEAR(a.out[token][head * size + i], mixed[i] / total, 2e-5);
}

TEST_P(Attending, MatchesAPlainSoftmax) {
  for (int round = 0; round < 80; ++round) {
    // The later rounds have the sizes that are rotated in long runs.
    constexpr auto kSizes = std::to_array<int64_t>({4, 24, 64, 80, 96, 128, 256, 512});
    const KvLayout layout = round < 64 ? KvLayout{dice.Roll(1, 2), dice.Roll(1, 70), kKvTypes[round / 4 % 4]}
                                       : KvLayout{dice.Roll(1, 2), kSizes[round / 2 % 8], KvType::kInt8};
    const int64_t heads = layout.heads * dice.Roll(1, 4);
    const int64_t length = dice.Roll(1, 100);
    const int64_t count = round % 2 == 0 ? 1 : dice.Roll(1, std::min<int64_t>(length, 20));
    const RandomRows keys(dice, length, layout.heads * layout.head_size);
    const RandomRows values(dice, length, layout.heads * layout.head_size);
    const RandomRows queries(dice, count, heads * layout.head_size, layout.head_size > 70 ? 0.25F : 1);
    const RandomRows out(dice, count, heads * layout.head_size);
    const StoredKv cache(layout, length);
    const std::vector<std::byte*>& blocks = cache.blocks;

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
    RoundAsStored(cache, true, keys.rows);
    RoundAsStored(cache, false, values.rows);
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

TEST_P(Attending, ALongContextInSpansHasTheSameBitsWithAnyThreadsAndInAnyRuns) {
  for (int round = 0; round < 13; ++round) {
    SCOPED_TRACE(round);
    // The last is so long that its spans grow.
    const bool longest = round == 12;
    const KvLayout layout{1 + round % 2, longest ? 4 : dice.Roll(1, 5) * 8, kKvTypes[round % 4]};
    const int64_t heads = layout.heads * (longest ? 1 : dice.Roll(1, 8));
    const int64_t length = longest ? 17'000 : dice.Roll(300, 900);
    const int64_t window = round / 4 == 1 ? dice.Roll(257, 400) : 0;
    const RandomRows keys(dice, length, layout.heads * layout.head_size);
    const RandomRows values(dice, length, layout.heads * layout.head_size);
    const RandomRows queries(dice, 1, heads * layout.head_size);
    const RandomRows sinks(dice, 1, heads, 6);
    const StoredKv cache(layout, length);
    StoreKv(cache.state(), 0, keys.rows, values.rows);
    ASSERT_GT(AttentionSpans(length, window).count, 1);

    const auto attend = [&](const Rows& out, size_t run) {
      std::vector<float> sums(AttentionSpans::SumFloats(heads, layout.head_size, length, window), NAN);
      Attention attention{.queries = queries.rows,
                          .out = out,
                          .length = length,
                          .window = window,
                          .sinks = round % 3 == 0 ? sinks.rows[0] : nullptr,
                          .span_sums = sums.data()};
      for (size_t first = 0; first < cache.blocks.size(); first += run) {
        attention.state = {layout,
                           std::span(cache.blocks).subspan(first, std::min(run, cache.blocks.size() - first)),
                           static_cast<int64_t>(first)};
        attention.resumes = first > 0;
        Attend({&attention, 1});
      }
      return attention;
    };
    const RandomRows whole(dice, 1, heads * layout.head_size);
    const Attention attention = attend(whole.rows, cache.blocks.size());
    const int threads = ComputeThreads();
    SetComputeThreads(1);
    for (const size_t run : {1, 11}) {
      const RandomRows in_runs(dice, 1, heads * layout.head_size);
      attend(in_runs.rows, run);
      ASSERT_TRUE(std::equal(whole.rows[0], whole.rows[0] + whole.rows.width, in_runs.rows[0]));
    }
    SetComputeThreads(threads);
    RoundAsStored(cache, true, keys.rows);
    RoundAsStored(cache, false, values.rows);
    for (int64_t head = 0; head < heads; ++head)
      ExpectPlainAttention(attention, keys.rows, values.rows, 0, head);
  }
}

TEST(AttentionSpans, TheirSumsFitInWhatALongerContextIsGiven) {
  for (const int64_t window : {0, 1, 225, 226, 256, 512, 20'000}) {
    int64_t most = 0;
    for (int64_t length = 1; length < 40'000; ++length) {
      const int64_t count = AttentionSpans(length, window).count;
      most = std::max(most, count > 1 ? 3 * count : 0);
      ASSERT_LE(most, AttentionSpans::SumFloats(1, 1, length, window));
    }
  }
}

TEST_P(Attending, ATokensBitsInInt8DoNotDependOnItsStep) {
  const KvLayout layout{3, 96, KvType::kInt8};
  constexpr int64_t kTokens = 70;
  const RandomRows keys(dice, kTokens, layout.heads * layout.head_size);
  const RandomRows values(dice, kTokens, layout.heads * layout.head_size);
  keys.rows[40][7] = 1000;
  const StoredKv at_once(layout, kTokens);
  const StoredKv in_turn(layout, kTokens);
  StoreKv(at_once.state(), 0, keys.rows, values.rows);
  for (int64_t token = 0; token < kTokens; ++token)
    StoreKv(in_turn.state(), token, keys.rows.Slice(token, 1), values.rows.Slice(token, 1));
  EXPECT_EQ(std::memcmp(at_once.storage.data(), in_turn.storage.data(), at_once.storage.size()), 0);
}

TEST_P(Attending, Int8KeepsZerosAndDoesNotHideNaN) {
  const StoredKv cache({1, 64, KvType::kInt8}, 1);
  const RandomRows zeros(dice, 1, 64, 0);
  const RandomRows values(dice, 1, 64, 0);
  const RandomRows out(dice, 1, 64);
  const Attention attention{zeros.rows, out.rows, cache.state(), 1};
  StoreKv(cache.state(), 0, zeros.rows, values.rows);
  Attend({&attention, 1});
  EXPECT_EQ(std::count(out.rows[0], out.rows[0] + 64, 0.0F), 64);

  values.rows[0][9] = std::numeric_limits<float>::quiet_NaN();
  StoreKv(cache.state(), 0, zeros.rows, values.rows);
  Attend({&attention, 1});
  EXPECT_TRUE(std::isnan(out.rows[0][9]));
}

}  // namespace
}  // namespace ballast
