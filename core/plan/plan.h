#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/activation_function.h"
#include "core/formats/json_value.h"
#include "core/formats/safetensors.h"

namespace ballast {

// Indexes Plan::weights.
using WeightId = int32_t;
inline constexpr WeightId kNoWeight = -1;

enum class WeightUse : uint8_t {
  kVector,  // A norm or a bias: copied, as f32.
  kTable,   // An embedding: its rows are read one at a time.
  kMatrix,  // Multiplied: paged in slices, or copied if it is small.
};

struct WeightSpec {
  std::string name;  // As transformers writes it.
  Shape shape;
  WeightUse use = WeightUse::kVector;
  std::string tied_to;  // The weight to use if the checkpoint does not store this one.
};

struct LinearSpec {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool input_major = false;  // Stored [inputs, outputs], as GPT-2 does, not [outputs, inputs].
};

// A layer norm if it has a bias, else an RMS norm. It applies to each run of `width` columns.
struct NormSpec {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  int64_t width = 0;
  float epsilon = 0;
};

// One transformer layer. A family leaves out the parts it does not have.
struct BlockSpec {
  NormSpec attention_norm;
  LinearSpec query, key, value;
  LinearSpec query_key_value;
  NormSpec query_norm, key_norm;
  LinearSpec attention_output;
  NormSpec mlp_norm;
  LinearSpec gate, up, down;
  int64_t window = 0;  // How many tokens a query sees, itself included; 0 for all.
  float attention_scale = 0;
};

struct RotarySpec {
  std::vector<float> frequencies;  // One for each pair of a head's columns; none without RoPE.
  float magnitude = 1;
};

enum class Family : uint8_t { kLlama, kGpt2, kBert };

// An architecture, described once and without LibTorch. The loader validates a checkpoint against it,
// requests are sized by it, and the layers run from it.
struct Plan {
  // Throws kFailedPrecondition, naming the field, for an architecture or option that is not supported.
  static Plan Describe(const JsonValue& config);

  bool generates() const { return head.weight != kNoWeight; }
  std::vector<int64_t> Windows() const;

  // Whether a tensor that the plan does not name is known to have no effect on the answer.
  bool Ignores(std::string_view tensor) const;

  Family family = Family::kLlama;
  std::string model_type;
  int64_t vocabulary = 0;
  int64_t token_types = 0;
  int64_t context = 0;
  int64_t hidden = 0;
  int64_t inner = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  ActivationFunction activation = ActivationFunction::kSilu;
  RotarySpec rotary;

  WeightId token_table = kNoWeight;
  WeightId position_table = kNoWeight;
  WeightId type_table = kNoWeight;
  NormSpec embedding_norm;
  std::vector<BlockSpec> blocks;
  NormSpec final_norm;
  LinearSpec head;

  std::vector<WeightSpec> weights;   // In the order of use.
  std::string optional_prefix;       // Checkpoints of the bare model leave it off their names.
  std::vector<std::string> ignored;  // Globs.
};

}  // namespace ballast
