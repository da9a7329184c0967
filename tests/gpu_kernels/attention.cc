#include <algorithm>
#include <bit>
#include <cmath>

#include "core/kernels/gpu_spans.h"
#include "core/kernels/kv_layout.h"
#include "tests/gpu_kernels/trial.h"

namespace ballast {
namespace {

using Head = std::vector<double>;

struct AttentionCase {
  int heads, kv_heads, head_size, window;
  bool sinks;
  std::vector<int32_t> positions;  // Of each sequence's new token.
};

// Hadamard's matrix, by its formula.
Head Rotated(const Head& head) {
  const size_t run = size_t{1} << std::countr_zero(head.size());
  Head result(head.size());
  for (size_t i = 0; i < head.size(); ++i) {
    for (size_t j = 0; j < run; ++j)
      result[i] += (std::popcount(i % run & j) % 2 == 0 ? 1 : -1) * head[i - i % run + j] / std::sqrt(run);
  }
  return result;
}

// Blocks of two slabs, of which the second is the layer's. Those that a window has passed are null.
class Caches {
 public:
  Caches(Dice& dice, const AttentionCase& sizes, KvType type)
      : layout_{sizes.kv_heads, sizes.head_size, type},
        head_bytes_(layout_.gpu_head_elements() * SizeOf(type)) {
    for (const int32_t position : sizes.positions) {
      tokens_.push_back({position, static_cast<int32_t>(blocks_.size())});
      const int first = sizes.window == 0 ? 0 : std::max(position + 1 - sizes.window, 0);
      for (int block = 0; block <= position / kBlockTokens; ++block) {
        blocks_.push_back(block < first / kBlockTokens
                              ? nullptr
                              : memory_.emplace_back(2 * layout_.gpu_block_bytes()).data());
      }
      for (int at = first; at < position; ++at) {
        for (int head = 0; head < 2 * sizes.kv_heads; ++head) Fill(dice, Place(tokens_.size() - 1, at, head));
      }
    }
  }

  gpu::CacheTable table() const {
    return {tokens_.data(), blocks_.data(), layout_.gpu_block_bytes(), static_cast<int32_t>(head_bytes_),
            static_cast<int32_t>(layout_.type)};
  }

  // As it was before it was stored.
  Head Read(size_t sequence, int position, int head) const {
    const std::byte* const stored = Place(sequence, position, head);
    std::vector<float> values(layout_.head_size);
    if (const std::optional<DType> dtype = FloatTypeOf(layout_.type)) {
      Widen(stored, *dtype, layout_.head_size, values.data());
      return {values.begin(), values.end()};
    }
    float scale = 0;
    Widen(stored + layout_.gpu_head_size(), DType::kBF16, 1, &scale);
    for (size_t i = 0; i < values.size(); ++i) values[i] = scale * std::to_integer<int8_t>(stored[i]);
    return Rotated({values.begin(), values.end()});
  }

 private:
  std::byte* Place(size_t sequence, int position, int head) const {
    return blocks_[tokens_[sequence].table + position / kBlockTokens] + layout_.gpu_block_bytes() +
           (position % kBlockTokens * 2 * layout_.heads + head) * head_bytes_;
  }

  void Fill(Dice& dice, std::byte* to) const {
    std::vector<float> values(layout_.head_size);
    std::ranges::generate(values, [&] { return dice.Real(); });
    if (const std::optional<DType> dtype = FloatTypeOf(layout_.type))
      return Narrow(values.data(), layout_.head_size, *dtype, to);
    std::ranges::transform(values, to,
                           [](float value) { return static_cast<std::byte>(std::lround(127 * value)); });
    const float scale = (2 + dice.Real()) / 256;
    Narrow(&scale, 1, DType::kBF16, to + layout_.gpu_head_size());
  }

  const KvLayout layout_;
  const int64_t head_bytes_;
  std::vector<std::vector<std::byte>> memory_;
  std::vector<std::byte*> blocks_;
  std::vector<gpu::CachedToken> tokens_;
};

// Runs the kernel of the heads, and returns the queries.
Table PrepareHeads(Trial& trial, const AttentionCase& sizes, const Caches& caches, DType type,
                   KvType kv_type) {
  const int tokens = static_cast<int>(sizes.positions.size());
  const int size = sizes.head_size;
  const int pairs = size / 2 - 1;
  Table queries(trial.dice, type, tokens, sizes.heads * size);
  Table keys(trial.dice, type, tokens, sizes.kv_heads * size);
  Table values(trial.dice, type, tokens, sizes.kv_heads * size);
  Table weight(trial.dice, type, 1, size);
  std::vector<float> angles(tokens * 3 * pairs);
  std::ranges::generate(angles, [&] { return trial.dice.Real(); });
  const Table plain_queries = queries;
  const Table plain_keys = keys;
  trial.Launch({gpu::KernelKind::kHeads}, {sizes.heads + 2 * sizes.kv_heads, tokens, 1},
               gpu::HeadsArguments{queries.values(),
                                   keys.values(),
                                   values.values(),
                                   {weight.values(), angles.data(), pairs, 0.1F, 1},
                                   {{}, angles.data(), pairs},
                                   caches.table(),
                                   sizes.heads,
                                   sizes.kv_heads,
                                   size});

  const auto turned = [&](int token, int column, const std::function<double(int)>& x) {
    const int at = column % size;
    if (at >= 2 * pairs) return x(column);
    const float* const own = &angles[token * 3 * pairs + at % pairs];
    return x(column) * own[0] + (at < pairs ? -x(column + pairs) : x(column - pairs)) * own[2 * pairs];
  };
  const auto query = [&](int token, int column) {
    double squares = 0;
    for (int i = 0; i < size; ++i) squares += std::pow(plain_queries(token, column - column % size + i), 2);
    return turned(token, column, [&](int at) { return plain_queries(token, at) * weight(0, at % size); }) /
           std::sqrt(squares / size + 0.1);
  };
  const auto key = [&](int token, int column) {
    return turned(token, column, [&](int at) { return plain_keys(token, at); });
  };
  trial.Expect(queries, query, "queries");
  trial.Expect(keys, key, "keys");

  // No value here is above 2. Rounding to int8 moves each by about 0.004.
  const double rounding = std::array{1e-6, 0x1p-10, 0x1p-7, 0.02}[static_cast<size_t>(kv_type)];
  for (int token = 0; token < tokens; ++token) {
    for (int head = 0; head < 2 * sizes.kv_heads; ++head) {
      const Head cached = caches.Read(token, sizes.positions[token], head);
      for (int i = 0, column = head % sizes.kv_heads * size; i < size; ++i, ++column) {
        const double expected = head < sizes.kv_heads ? key(token, column) : values(token, column);
        trial.Expect(std::abs(cached[i] - expected) <= rounding, "what is cached");
      }
    }
  }
  return queries;
}

Head PlainAttention(const AttentionCase& sizes, const Caches& caches, const Table& queries, double sink,
                    int token, int head) {
  const int kv_head = head / (sizes.heads / sizes.kv_heads);
  const int end = sizes.positions[token] + 1;
  Head sum(sizes.head_size);
  double total = std::exp(sink);
  for (int at = sizes.window == 0 ? 0 : std::max(end - sizes.window, 0); at < end; ++at) {
    const Head key = caches.Read(token, at, kv_head);
    const Head value = caches.Read(token, at, sizes.kv_heads + kv_head);
    double score = 0;
    for (int i = 0; i < sizes.head_size; ++i)
      score += 0.75 * key[i] * queries(token, head * sizes.head_size + i);
    total += std::exp(score);
    for (int i = 0; i < sizes.head_size; ++i) sum[i] += std::exp(score) * value[i];
  }
  for (double& value : sum) value /= total;
  return sum;
}

void TryAttention(Trial& trial, const AttentionCase& sizes, DType type, KvType kv_type) {
  const int tokens = static_cast<int>(sizes.positions.size());
  const Caches caches(trial.dice, sizes, kv_type);
  Table queries = PrepareHeads(trial, sizes, caches, type, kv_type);
  Table sinks(trial.dice, type, 1, sizes.heads, -2, 4);
  Table result(trial.dice, type, tokens, queries.width());
  const int64_t spans = GpuSpansFor(std::ranges::max(sizes.positions) + 1);
  std::vector<float> folded(spans * tokens * sizes.heads * GpuSpanFloats(sizes.head_size), NAN);
  std::vector<uint32_t> arrivals(tokens * sizes.heads);
  trial.Launch(
      {gpu::KernelKind::kAttention, static_cast<uint8_t>(kv_type)},
      {spans, sizes.kv_heads * CeilDiv(sizes.heads / sizes.kv_heads, gpu::kHeadsInBlock), tokens},
      gpu::AttentionArguments{queries.values(), result.values(), sizes.sinks ? sinks.values() : gpu::Values(),
                              caches.table(), folded.data(), arrivals.data(), static_cast<int32_t>(spans),
                              sizes.heads, sizes.kv_heads, sizes.head_size, sizes.window, 0.75F});
  Head own;
  const auto expected = [&](int token, int column) {
    const int head = column / sizes.head_size;
    if (column % sizes.head_size == 0)
      own = PlainAttention(sizes, caches, queries, sizes.sinks ? sinks(0, head) : -HUGE_VAL, token, head);
    return own[column % sizes.head_size];
  };
  trial.Expect(result, expected, Format("heads of {}", sizes.head_size));
  trial.Expect(std::ranges::max(arrivals) == 0, "the counts are left at 0");
}

}  // namespace

std::vector<Scenario> AttentionScenarios() {
  const std::vector<AttentionCase> cases = {
      {.heads = 14,
       .kv_heads = 2,
       .head_size = 48,
       .window = 0,
       .sinks = true,
       .positions = {0, 127, 128, 300}},
      {.heads = 3, .kv_heads = 3, .head_size = 22, .window = 150, .sinks = false, .positions = {5, 421}},
      {.heads = 2, .kv_heads = 1, .head_size = 512, .window = 0, .sinks = false, .positions = {9}},
      // Each span has two tiles.
      {.heads = 4, .kv_heads = 1, .head_size = 12, .window = 0, .sinks = false, .positions = {4200}}};
  std::vector<Scenario> all;
  for (const KvType type : {KvType::kInt8, KvType::kF32, KvType::kF16, KvType::kBF16}) {
    all.push_back({Format("attention_over_{}", NameOf(type)), [cases, type](Trial& trial) {
                     for (size_t i = 0; i < cases.size(); ++i)
                       TryAttention(trial, cases[i], kAllTypes[i % 3], type);
                   }});
  }
  return all;
}

}  // namespace ballast
