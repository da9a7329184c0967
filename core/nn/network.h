#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/quantization_config.h"
#include "core/nn/classifier.h"
#include "core/nn/layer.h"
#include "core/nn/step_size.h"
#include "core/nn/task.h"
#include "core/text/tokenizer_convention.h"
#include "core/weights/fusion.h"

namespace ballast {

class StateLayout;

struct ForwardResult {
  // An encoder's last hidden state for each token, or a generator's logits for the batch's logit_rows.
  Activation rows;
  Activation scores;  // A classifier's logits for each segment, or for each token.
};

// A model's architecture: embeddings, a list of layers and a head. A family builds it from a configuration.
// The loader validates a checkpoint against its weights, and running it on DryOps sizes a step.
struct Network {
  // Runs a batch from end to end.
  ForwardResult Forward(Ops& ops) const;
  // The parts of that before the layers, and between them and a generator's head.
  Activation Embed(Ops& ops) const;
  Activation HeadInput(Ops& ops, const Activation& x) const;

  // The largest step of that size: each job wants logits, and state is spilled.
  StepShape WorstStep(const StepSize& size, const StateLayout& layout) const;

  bool generates() const { return task == Task::kGenerate; }
  int64_t labels() const { return classifier.scores.outputs; }
  // One for each layer.
  std::vector<StateSpec> StateSpecs() const;
  bool has_kv_cache() const;
  bool needs_f32() const;
  // Of all the layers, in order.
  std::vector<LinearSpec> LayerLinears() const;
  // One of the first layer's largest matrices.
  WeightId typical_matrix() const;
  // Whether a tensor that is not among its weights is known to have no effect on the answer.
  bool Ignores(std::string_view tensor) const;

  std::string model_type;
  Task task = Task::kGenerate;
  bool causal = true;
  int64_t vocabulary = 0;
  int64_t token_types = 0;
  int64_t context = 0;
  // LongRoPE's: once a sequence is longer than this, the state of all its tokens is different.
  std::optional<int64_t> short_context;
  int64_t hidden = 0;
  // RoBERTa's: tokens are numbered from the position after it, and this token has that position.
  std::optional<int64_t> padding_id;
  TokenizerConvention tokenizer;

  WeightId token_table = kNoWeight;
  float embedding_scale = 1;  // Its rows are multiplied by this as they are read.
  WeightId position_table = kNoWeight;
  WeightId type_table = kNoWeight;
  std::optional<NormSpec> embedding_norm;

  std::vector<Layer> layers;

  std::optional<NormSpec> final_norm;
  LinearSpec head;  // A generator's.
  float logit_scale = 1;
  std::optional<float> logit_cap;  // Each logit x becomes cap * tanh(x / cap).
  bool quantizes_head = true;      // False if even 8 bits would cost too much there.
  Classifier classifier;

  std::vector<WeightSpec> weights;   // In the order of use.
  std::string optional_prefix;       // Checkpoints of the bare model leave it off their names.
  std::vector<std::string> ignored;  // Globs.
  std::vector<Fusion> fusions;
  // What a decoder's names begin with, but for its head's. A multimodal checkpoint has a longer one.
  std::string decoder_prefix = "model.";
  std::vector<Renaming> renamings;
  QuantizationConfig quantization;
};

}  // namespace ballast
