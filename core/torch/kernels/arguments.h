#pragma once

// What each kernel is given, and how its work is divided among blocks. Pointers are the device's.

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/base/dtype.h"
#include "core/base/kv_type.h"
#include "core/kernels/activation_function.h"

// Launches are compared byte by byte, to find their graphs, so no byte may be undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace ballast::gpu {

// The values that a thread reads at once.
inline constexpr int kRun = 8;

// A matrix of floats with a row for each token, or a vector. It is absent if it has no data.
struct Values {
  std::byte* data = nullptr;
  int32_t stride = 0;  // From row to row, in values. With 0, one row serves all.
  DType type = DType::kF32;
  std::array<uint8_t, 3> unused{};
};

// Products. A block takes 16 lines of one piece: [group of lines, piece].
inline constexpr int kProductLines = 16;
inline constexpr int kMostProductTokens = 8;
inline constexpr int kInlinePieces = 16;

// Some lines of a matrix, times some tokens.
struct ProductPiece {
  const std::byte* weights = nullptr;
  Values x, y, bias;
  int32_t first_line = 0;  // In the matrix.
  int32_t lines = 0;
  int32_t tokens = 0;
  // The inverse of the Reordering of the matrix's lines.
  int32_t order_first = 0, order_end = 0, order_major = 1, order_minor = 1, order_run = 1;
};

// What becomes of a product p, with its scale and its bias.
enum class Outcome : uint8_t {
  kOverwrite,  // y = p
  kAdd,        // y += p
  kGate,       // y = function(y) * p
};

struct ProductArguments {
  const ProductPiece* table = nullptr;  // If it is null, the pieces are these:
  std::array<ProductPiece, kInlinePieces> pieces{};
  Values norm_weight;
  int64_t row_bytes = 0;
  int32_t width = 0;
  float epsilon = 0;
  float scale = 1;
  bool normalizes = false;  // x passes through an RMS norm first.
  Outcome outcome = Outcome::kOverwrite;
  ActivationFunction function = ActivationFunction::kIdentity;
  uint8_t unused = 0;
};

// Decodes lines. [group of lines, kExpansionColumns].
inline constexpr int kExpansionColumns = 1024;
struct ExpansionArguments {
  const std::byte* weights = nullptr;
  Values to;
  int64_t row_bytes = 0;
  int32_t lines = 0;
  int32_t width = 0;
};

// As NormSpec says. `x` and `y` may be the same. [run of `width` columns, row].
struct NormArguments {
  Values x, y, weight, bias;
  int32_t width = 0;
  int32_t weight_step = 0;  // From run to run.
  float epsilon = 0;
  int32_t centred = 0;
};

// The kernels that work value by value have [kBlockColumns, row].
inline constexpr int kBlockColumns = 1024;

enum class Operand : uint8_t { kNone, kFactor, kTerm, kFactorOfRow, kGateOfRow };

// x = function(x * scale), with `other` as its role says. A gate passes through a sigmoid.
struct ElementwiseArguments {
  Values x, other;
  int32_t width = 0;
  float scale = 1;
  ActivationFunction function = ActivationFunction::kIdentity;
  Operand role = Operand::kNone;
  std::array<uint8_t, 6> unused{};
};

// Copies the `rows`, or else each row. With `parts`, it does what Ops::Deinterleave() does.
struct SelectionArguments {
  Values from, to;
  const int32_t* rows = nullptr;
  std::array<int32_t, 4> parts{};
  int32_t width = 0;
  int32_t period = 0;  // The sum of the parts.
};

// Turns the outputs of experts' first matrix into the inputs of their second, as ExpertsSpec says.
struct ExpertGateArguments {
  Values both, to;
  int32_t width = 0;
  float clamp = 0;
  bool clamps = false;
  bool interleaved = false;
  ActivationFunction function = ActivationFunction::kSilu;
  std::array<uint8_t, 5> unused{};
};

// Each token's weighted sum of its picks' results.
struct ExpertSumArguments {
  Values results, sum;
  const int32_t* rows = nullptr;  // Of `results`, for each pick.
  const float* weights = nullptr;
  int32_t* faults = nullptr;  // A pick's is set if its result is not finite.
  int32_t per_token = 0;
  int32_t width = 0;
};

// Attention.
inline constexpr int kLargestHead = 512;
inline constexpr int kHeadsInBlock = 4;

struct CachedToken {
  int32_t position = 0;
  int32_t table = 0;  // Where its sequence's block 0 is, or would be, among the blocks.
};

// One layer's KV caches, for tokens of different sequences. KvLayout has a block's form.
struct CacheTable {
  const CachedToken* tokens = nullptr;
  std::byte* const* blocks = nullptr;
  int64_t slab_offset = 0;
  int32_t head_bytes = 0;
  int32_t type = 0;  // A KvType.
};

struct HeadRule {
  Values norm_weight;
  const float* angles = nullptr;  // As RotationTable() gives them. Null without RoPE.
  int32_t pairs = 0;
  float epsilon = 0;
  int32_t normalizes = 0;
  int32_t unused = 0;
};

// Applies their rules to queries and keys, in place. If the table has tokens, keys and values go to the
// cache. [head of the queries, and then of the keys, and then of the values; token].
struct HeadsArguments {
  Values queries, keys, values;
  HeadRule query_rule, key_rule;
  CacheTable cache;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t unused = 0;
};

// Each token attends over its cache. [span, up to kHeadsInBlock heads that share their keys, token].
struct AttentionArguments {
  Values queries, result, sinks;
  CacheTable cache;
  float* spans = nullptr;        // [token][head][most_spans][GpuSpanFloats()]
  uint32_t* arrivals = nullptr;  // A 0 for each [token][head], which it leaves so.
  int32_t most_spans = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t window = 0;
  float scale = 1;
};

// Recurrent layers. Each kernel's last dimension of blocks is the sequence.
struct Leg {
  std::byte* snapshot = nullptr;  // If there is one, it gets a copy of the state after these rows.
  int32_t first_row = 0;
  int32_t rows = 0;
};

struct RecurrentSequence {
  std::byte* state = nullptr;
  int32_t first_leg = 0;
  int32_t legs = 0;
};

struct RecurrentTable {
  const RecurrentSequence* sequences = nullptr;
  const Leg* legs = nullptr;
  int64_t state_offset = 0;     // In bytes, from a sequence's state,
  int64_t snapshot_offset = 0;  // and from a snapshot.
};

inline constexpr int kConvolvedChannels = 128;  // In a block.
struct ConvolutionArguments {
  Values x, taps, bias;
  RecurrentTable table;
  int32_t channels = 0;
  int32_t width = 0;
  int32_t silu = 0;
  int32_t unused = 0;
};

// In these two, eight threads share one column of the state, and a block has 16 columns.
inline constexpr int kStateColumns = 16;
inline constexpr int kLongestStateColumn = 128;

// [channels, 1, sequence].
struct ScanArguments {
  Values x, dt, b, c, y, dt_bias, a, d;
  RecurrentTable table;
  int32_t channels = 0;
  int32_t state_size = 0;
  int32_t heads = 0;  // 0 for Mamba.
  int32_t groups = 1;
  float least_dt = 0;
  float most_dt = 0;
};

// [columns of the values, head, sequence].
struct DeltaRuleArguments {
  Values qkv, strengths, dt, y, dt_bias, a;
  RecurrentTable table;
  int32_t heads = 0;
  int32_t key_heads = 0;
  int32_t key_size = 0;
  int32_t value_size = 0;
};

// Shortlists: a block for each. It writes the named candidates and then the highest, and spoils the logits.
struct Candidate {
  int32_t id = 0;
  float logit = 0;
};

struct ShortlistRow {
  int32_t row = 0;
  int32_t first_named = 0;
  int32_t named = 0;
  int32_t highest = 0;
  int32_t first_candidate = 0;
};

struct ShortlistArguments {
  Values logits;
  const ShortlistRow* rows = nullptr;
  const int32_t* named = nullptr;
  Candidate* candidates = nullptr;
  int32_t vocabulary = 0;
  int32_t unused = 0;
};

}  // namespace ballast::gpu

#pragma GCC diagnostic pop
