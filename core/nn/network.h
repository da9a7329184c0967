#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/formats/safetensors.h"
#include "core/kernels/activation_function.h"
#include "core/kernels/scan_spec.h"
#include "core/weights/weight_spec.h"

namespace ballast {

// A layer norm if it is centred, else an RMS norm. It applies to each run of `width` columns.
struct NormSpec {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  int64_t width = 0;
  float epsilon = 0;
  bool centred = false;
  int64_t groups =
      1;  // If more, it is an RMS norm with that many runs, each with its own part of the weight.
};

// The weights of a Mamba layer. `selection` and `step` are Mamba's; `step_bias` and `output_norm` are
// Mamba-2's.
struct MixerSpec {
  NormSpec input_norm, output_norm;
  LinearSpec input, selection, step, output;
  WeightId conv = kNoWeight;
  WeightId conv_bias = kNoWeight;
  WeightId step_bias = kNoWeight;
  WeightId decay = kNoWeight;
  WeightId skip = kNoWeight;
};

// One layer. A family leaves out the parts it does not have.
struct BlockSpec {
  // Those that it has.
  std::vector<LinearSpec> Linears() const;

  NormSpec attention_norm;
  LinearSpec query, key, value;
  LinearSpec query_key_value;
  NormSpec query_norm, key_norm;
  LinearSpec attention_output;
  NormSpec mlp_norm;
  LinearSpec gate, up, down;
  NormSpec attention_output_norm, mlp_output_norm;  // Of each branch, before it is added.
  MixerSpec mixer;
  int64_t window =
      0;  // How many tokens a query sees on each side that it looks to, itself included; 0 for all.
  size_t rotary = 0;  // In Network::rotaries.
  float attention_scale = 0;
};

struct RotarySpec {
  // Writes one of each for each frequency.
  void WriteAngles(int64_t position, float* cosines, float* sines) const;
  std::vector<float> frequencies;  // One for each pair of a head's columns; none without RoPE.
  float magnitude = 1;
};

// Turns a sequence's states into a logit for each label. It leaves out the parts it does not have.
struct ClassifierSpec {
  enum class Pooling : uint8_t { kFirst, kMean, kLast };

  Pooling pooling = Pooling::kFirst;
  int64_t skipped_id = -1;  // The last token is the last that is not this.
  LinearSpec dense;
  ActivationFunction activation = ActivationFunction::kTanh;
  NormSpec norm;
  LinearSpec scores;
};

enum class Family : uint8_t { kLlama, kGpt2, kBert, kModernBert, kMamba, kMamba2 };
enum class Task : uint8_t { kGenerate, kEmbed, kClassify };

// An architecture, described once and without LibTorch. The loader validates a checkpoint against it,
// requests are sized by it, and the layers run from it.
struct Network {
  // Throws kFailedPrecondition, naming the field, for an architecture or option that is not supported. A
  // language model that is `pooled` embeds.
  static Network Describe(const JsonValue& config, bool pooled = false);

  bool generates() const { return task == Task::kGenerate; }
  int64_t labels() const { return classifier.scores.outputs; }
  bool recurrent() const { return scan.channels > 0; }
  // Of all the layers, in order.
  std::vector<LinearSpec> LayerLinears() const;
  // The most tokens that a query of any layer sees; 0 for all.
  int64_t WidestWindow() const;
  // One of the first layer's large matrices.
  WeightId typical_matrix() const { return recurrent() ? blocks[0].mixer.input.weight : blocks[0].up.weight; }

  // Whether a tensor that the network does not name is known to have no effect on the answer.
  bool Ignores(std::string_view tensor) const;

  Family family = Family::kLlama;
  Task task = Task::kGenerate;
  bool causal = true;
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
  std::array<RotarySpec, 2> rotaries;
  float embedding_scale = 1;
  // RoBERTa's: tokens are numbered from the position after it, and this token has that position.
  std::optional<int64_t> padding_id;
  ScanSpec scan;

  WeightId token_table = kNoWeight;
  WeightId position_table = kNoWeight;
  WeightId type_table = kNoWeight;
  NormSpec embedding_norm;
  std::vector<BlockSpec> blocks;
  NormSpec final_norm;
  LinearSpec head;
  ClassifierSpec classifier;

  std::vector<WeightSpec> weights;   // In the order of use.
  std::string optional_prefix;       // Checkpoints of the bare model leave it off their names.
  std::vector<std::string> ignored;  // Globs.
};

}  // namespace ballast
