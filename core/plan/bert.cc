#include <cmath>

#include "core/plan/families.h"

namespace ballast {

void DescribeBert(const JsonValue& config, Plan& plan) {
  config["position_embedding_type"].RefuseUnless(R"("absolute")");
  config["is_decoder"].RefuseUnless("false");
  plan.family = Family::kBert;
  plan.vocabulary = config["vocab_size"].IntOr(30522, 1, kLargestTable);
  plan.token_types = config["type_vocab_size"].IntOr(2, 1, kLargestTable);
  plan.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer);
  plan.inner = config["intermediate_size"].IntOr(3072, 1, kWidestLayer);
  plan.context = config["max_position_embeddings"].IntOr(512, 1, kLargestTable);
  plan.activation = ReadActivation(config["hidden_act"], ActivationFunction::kGelu);
  ReadEvenHeads(config["num_attention_heads"], plan);

  const double epsilon = config["layer_norm_eps"].PositiveOr(1e-12);
  const int64_t layers = config["num_hidden_layers"].IntOr(12, 1, kMostLayers);

  plan.optional_prefix = "bert.";
  plan.ignored = {"cls.*", "*pooler.dense.*", "*embeddings.position_ids", "*embeddings.token_type_ids"};
  plan.token_table = AddTable(plan, "bert.embeddings.word_embeddings", plan.vocabulary);
  plan.type_table = AddTable(plan, "bert.embeddings.token_type_embeddings", plan.token_types);
  plan.position_table = AddTable(plan, "bert.embeddings.position_embeddings", plan.context);
  plan.embedding_norm = AddNorm(plan, "bert.embeddings.LayerNorm", plan.hidden, epsilon, true);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("bert.encoder.layer.{}.", layer);
    BlockSpec& block = plan.blocks.emplace_back();
    block.attention_scale = 1 / std::sqrt(static_cast<float>(plan.head_size));
    block.query = AddLinear(plan, at + "attention.self.query", plan.hidden, plan.hidden, true);
    block.key = AddLinear(plan, at + "attention.self.key", plan.hidden, plan.hidden, true);
    block.value = AddLinear(plan, at + "attention.self.value", plan.hidden, plan.hidden, true);
    block.attention_output = AddLinear(plan, at + "attention.output.dense", plan.hidden, plan.hidden, true);
    block.attention_norm = AddNorm(plan, at + "attention.output.LayerNorm", plan.hidden, epsilon, true);
    block.up = AddLinear(plan, at + "intermediate.dense", plan.hidden, plan.inner, true);
    block.down = AddLinear(plan, at + "output.dense", plan.inner, plan.hidden, true);
    block.mlp_norm = AddNorm(plan, at + "output.LayerNorm", plan.hidden, epsilon, true);
  }
}

}  // namespace ballast
