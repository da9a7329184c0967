#include <cmath>

#include "core/base/format.h"
#include "core/plan/families.h"

namespace ballast {
namespace {

// BERT's relatives differ in little but their names.
struct LayerNames {
  std::string_view layer, query, key, value, attention_output, attention_norm, up, down, mlp_norm;
};

void AddLayers(Plan& plan, int64_t layers, double epsilon, const LayerNames& names) {
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto at = [&](std::string_view name) {
      return Format("{}{}.{}.{}", plan.optional_prefix, names.layer, layer, name);
    };
    BlockSpec& block = plan.blocks.emplace_back();
    block.attention_scale = 1 / std::sqrt(static_cast<float>(plan.head_size));
    block.query = AddLinear(plan, at(names.query), plan.hidden, plan.hidden, true);
    block.key = AddLinear(plan, at(names.key), plan.hidden, plan.hidden, true);
    block.value = AddLinear(plan, at(names.value), plan.hidden, plan.hidden, true);
    block.attention_output = AddLinear(plan, at(names.attention_output), plan.hidden, plan.hidden, true);
    block.attention_norm = AddNorm(plan, at(names.attention_norm), plan.hidden, epsilon, true);
    block.up = AddLinear(plan, at(names.up), plan.hidden, plan.inner, true);
    block.down = AddLinear(plan, at(names.down), plan.inner, plan.hidden, true);
    block.mlp_norm = AddNorm(plan, at(names.mlp_norm), plan.hidden, epsilon, true);
  }
}

void AddEmbeddings(Plan& plan, int64_t positions, double epsilon) {
  const std::string at = plan.optional_prefix + "embeddings.";
  plan.family = Family::kBert;
  plan.causal = false;
  plan.token_table = AddTable(plan, at + "word_embeddings", plan.vocabulary);
  if (plan.token_types > 0) plan.type_table = AddTable(plan, at + "token_type_embeddings", plan.token_types);
  plan.position_table = AddTable(plan, at + "position_embeddings", positions);
  plan.embedding_norm = AddNorm(plan, at + "LayerNorm", plan.hidden, epsilon, true);
}

}  // namespace

void DescribeBert(const JsonValue& config, Plan& plan) {
  const bool roberta = plan.model_type != "bert";
  config["position_embedding_type"].RefuseUnless(R"("absolute")");
  config["is_decoder"].RefuseUnless("false");
  plan.vocabulary =
      config["vocab_size"].IntOr(plan.model_type == "roberta" ? 50265 : 30522, 1, kLargestTable);
  plan.token_types = config["type_vocab_size"].IntOr(2, 1, kLargestTable);
  plan.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer);
  plan.inner = config["intermediate_size"].IntOr(3072, 1, kWidestLayer);
  const int64_t positions = plan.context =
      config["max_position_embeddings"].IntOr(512, roberta ? 3 : 1, kLargestTable);
  if (roberta) {
    plan.padding_id = config["pad_token_id"].IntOr(1, 0, positions - 2);
    plan.context -= *plan.padding_id + 1;
  }
  plan.activation = ReadActivation(config["hidden_act"], ActivationFunction::kGelu);
  ReadEvenHeads(config["num_attention_heads"], plan);
  const double epsilon = config["layer_norm_eps"].PositiveOr(1e-12);

  plan.optional_prefix = roberta ? "roberta." : "bert.";
  plan.ignored = {"cls.*", "lm_head.*", "*pooler.dense.*", "*embeddings.position_ids",
                  "*embeddings.token_type_ids"};
  AddEmbeddings(plan, positions, epsilon);
  AddLayers(plan, config["num_hidden_layers"].IntOr(12, 1, kMostLayers), epsilon,
            {"encoder.layer", "attention.self.query", "attention.self.key", "attention.self.value",
             "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense",
             "output.LayerNorm"});
  if (plan.task != Task::kClassify) return;
  plan.classifier.dense =
      AddLinear(plan, roberta ? "classifier.dense" : "bert.pooler.dense", plan.hidden, plan.hidden, true);
  plan.classifier.activation = ActivationFunction::kTanh;
  AddScores(config, plan, roberta ? "classifier.out_proj" : "classifier", true);
}

void DescribeDistilBert(const JsonValue& config, Plan& plan) {
  constexpr double kEpsilon = 1e-12;
  // transformers also takes the names that other families use.
  const auto field = [&](std::string_view own, std::string_view common) {
    return config[config[common].present() ? common : own];
  };
  plan.vocabulary = config["vocab_size"].IntOr(30522, 1, kLargestTable);
  plan.hidden = field("dim", "hidden_size").IntOr(768, 1, kWidestLayer);
  plan.inner = config["hidden_dim"].IntOr(3072, 1, kWidestLayer);
  plan.context = config["max_position_embeddings"].IntOr(512, 1, kLargestTable);
  plan.activation = ReadActivation(config["activation"], ActivationFunction::kGelu);
  ReadEvenHeads(field("n_heads", "num_attention_heads"), plan);

  plan.optional_prefix = "distilbert.";
  plan.ignored = {"vocab_*", "*embeddings.position_ids"};
  AddEmbeddings(plan, plan.context, kEpsilon);
  AddLayers(plan, field("n_layers", "num_hidden_layers").IntOr(6, 1, kMostLayers), kEpsilon,
            {"transformer.layer", "attention.q_lin", "attention.k_lin", "attention.v_lin",
             "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"});
  if (plan.task != Task::kClassify) return;
  plan.classifier.dense = AddLinear(plan, "pre_classifier", plan.hidden, plan.hidden, true);
  plan.classifier.activation = ActivationFunction::kRelu;
  AddScores(config, plan, "classifier", true);
}

}  // namespace ballast
