#include <cmath>

#include "core/base/format.h"
#include "core/families/builder.h"

namespace ballast {
namespace {

// BERT's relatives differ in little but their names.
struct LayerNames {
  std::string_view layer, query, key, value, attention_output, attention_norm, up, down, mlp_norm;
};

void AddLayers(Network& network, int64_t layers, double epsilon, const LayerNames& names) {
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto at = [&](std::string_view name) {
      return Format("{}{}.{}.{}", network.optional_prefix, names.layer, layer, name);
    };
    BlockSpec& block = network.blocks.emplace_back();
    block.attention_scale = 1 / std::sqrt(static_cast<float>(network.head_size));
    block.query = AddLinear(network, at(names.query), network.hidden, network.hidden, true);
    block.key = AddLinear(network, at(names.key), network.hidden, network.hidden, true);
    block.value = AddLinear(network, at(names.value), network.hidden, network.hidden, true);
    block.attention_output =
        AddLinear(network, at(names.attention_output), network.hidden, network.hidden, true);
    block.attention_norm = AddNorm(network, at(names.attention_norm), network.hidden, epsilon, true);
    block.up = AddLinear(network, at(names.up), network.hidden, network.inner, true);
    block.down = AddLinear(network, at(names.down), network.inner, network.hidden, true);
    block.mlp_norm = AddNorm(network, at(names.mlp_norm), network.hidden, epsilon, true);
  }
}

void AddEmbeddings(Network& network, int64_t positions, double epsilon) {
  const std::string at = network.optional_prefix + "embeddings.";
  network.family = Family::kBert;
  network.causal = false;
  network.token_table = AddTable(network, at + "word_embeddings", network.vocabulary);
  if (network.token_types > 0)
    network.type_table = AddTable(network, at + "token_type_embeddings", network.token_types);
  network.position_table = AddTable(network, at + "position_embeddings", positions);
  network.embedding_norm = AddNorm(network, at + "LayerNorm", network.hidden, epsilon, true);
}

}  // namespace

void DescribeBert(const JsonValue& config, Network& network) {
  const bool roberta = network.model_type != "bert";
  config["position_embedding_type"].RefuseUnless(R"("absolute")");
  config["is_decoder"].RefuseUnless("false");
  network.vocabulary =
      config["vocab_size"].IntOr(network.model_type == "roberta" ? 50265 : 30522, 1, kLargestTable);
  network.token_types = config["type_vocab_size"].IntOr(2, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer);
  network.inner = config["intermediate_size"].IntOr(3072, 1, kWidestLayer);
  const int64_t positions = network.context =
      config["max_position_embeddings"].IntOr(512, roberta ? 3 : 1, kLargestTable);
  if (roberta) {
    network.padding_id = config["pad_token_id"].IntOr(1, 0, positions - 2);
    network.context -= *network.padding_id + 1;
  }
  network.activation = ReadActivation(config["hidden_act"], ActivationFunction::kGelu);
  ReadEvenHeads(config["num_attention_heads"], network);
  const double epsilon = config["layer_norm_eps"].PositiveOr(1e-12);

  network.optional_prefix = roberta ? "roberta." : "bert.";
  network.ignored = {"cls.*", "lm_head.*", "*pooler.dense.*", "*embeddings.position_ids",
                     "*embeddings.token_type_ids"};
  AddEmbeddings(network, positions, epsilon);
  AddLayers(network, config["num_hidden_layers"].IntOr(12, 1, kMostLayers), epsilon,
            {"encoder.layer", "attention.self.query", "attention.self.key", "attention.self.value",
             "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense",
             "output.LayerNorm"});
  if (network.task != Task::kClassify) return;
  network.classifier.dense = AddLinear(network, roberta ? "classifier.dense" : "bert.pooler.dense",
                                       network.hidden, network.hidden, true);
  network.classifier.activation = ActivationFunction::kTanh;
  AddScores(config, network, roberta ? "classifier.out_proj" : "classifier", true);
}

void DescribeDistilBert(const JsonValue& config, Network& network) {
  constexpr double kEpsilon = 1e-12;
  // transformers also takes the names that other families use.
  const auto field = [&](std::string_view own, std::string_view common) {
    return config[config[common].present() ? common : own];
  };
  network.vocabulary = config["vocab_size"].IntOr(30522, 1, kLargestTable);
  network.hidden = field("dim", "hidden_size").IntOr(768, 1, kWidestLayer);
  network.inner = config["hidden_dim"].IntOr(3072, 1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(512, 1, kLargestTable);
  network.activation = ReadActivation(config["activation"], ActivationFunction::kGelu);
  ReadEvenHeads(field("n_heads", "num_attention_heads"), network);

  network.optional_prefix = "distilbert.";
  network.ignored = {"vocab_*", "*embeddings.position_ids"};
  AddEmbeddings(network, network.context, kEpsilon);
  AddLayers(network, field("n_layers", "num_hidden_layers").IntOr(6, 1, kMostLayers), kEpsilon,
            {"transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin",
             "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"});
  if (network.task != Task::kClassify) return;
  network.classifier.dense = AddLinear(network, "pre_classifier", network.hidden, network.hidden, true);
  network.classifier.activation = ActivationFunction::kRelu;
  AddScores(config, network, "classifier", true);
}

}  // namespace ballast
