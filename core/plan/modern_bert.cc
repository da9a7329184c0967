#include <array>
#include <cmath>

#include "core/base/format.h"
#include "core/plan/families.h"

namespace ballast {

void DescribeModernBert(const JsonValue& config, Plan& plan) {
  plan.family = Family::kModernBert;
  plan.causal = false;
  plan.vocabulary = config["vocab_size"].IntOr(50368, 1, kLargestTable);
  plan.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer / 3);
  plan.inner = config["intermediate_size"].IntOr(1152, 1, kWidestLayer / 2);
  plan.context = config["max_position_embeddings"].IntOr(8192, 1, kLargestTable);
  plan.activation = ReadActivation(config["hidden_activation"], ActivationFunction::kGelu);
  ReadEvenHeads(config["num_attention_heads"], plan);
  if (plan.head_size % 2 != 0)
    config["num_attention_heads"].Refuse("but rotated heads must be of an even size");
  config["rope_scaling"].RefuseUnless("null");
  const double global_base = config["global_rope_theta"].PositiveOr(160'000);
  const JsonValue local_base = config["local_rope_theta"];
  plan.rotaries = {DescribeRotary(config, config["rope_parameters"]["full_attention"], global_base, plan),
                   DescribeRotary(config, config["rope_parameters"]["sliding_attention"],
                                  local_base.PositiveOr(local_base.missing() ? 10'000 : global_base), plan)};
  const auto add_norm = [&](const std::string& module) {
    NormSpec norm = AddNorm(plan, module, plan.hidden, config["norm_eps"].PositiveOr(1e-5),
                            config["norm_bias"].BoolOr(false));
    norm.centred = true;
    return norm;
  };
  const bool attention_bias = config["attention_bias"].BoolOr(false);
  const bool mlp_bias = config["mlp_bias"].BoolOr(false);
  const int64_t period = config["global_attn_every_n_layers"].IntOr(3, 1, kLargestTable);

  const int64_t reach = config["sliding_window"].IntOr(
      config["local_attention"].IntOr(128, 0, kLargestTable) / 2, 0, kLargestTable);
  plan.optional_prefix = "model.";
  plan.ignored = {"head.*", "decoder.*"};
  plan.token_table = AddTable(plan, "model.embeddings.tok_embeddings", plan.vocabulary);
  plan.embedding_norm = add_norm("model.embeddings.norm");
  for (const bool slides : ReadSliding(config, config["num_hidden_layers"].IntOr(22, 1, kMostLayers),
                                       [&](int64_t layer) { return layer % period != 0; })) {
    const std::string at = Format("model.layers.{}.", plan.blocks.size());
    BlockSpec& block = plan.blocks.emplace_back();
    block.window = slides ? reach + 1 : 0;
    block.rotary = slides ? 1 : 0;
    block.attention_scale = 1 / std::sqrt(static_cast<float>(plan.head_size));
    if (plan.blocks.size() > 1) block.attention_norm = add_norm(at + "attn_norm");
    block.query_key_value = AddLinear(plan, at + "attn.Wqkv", plan.hidden, 3 * plan.hidden, attention_bias);
    block.attention_output = AddLinear(plan, at + "attn.Wo", plan.hidden, plan.hidden, attention_bias);
    block.mlp_norm = add_norm(at + "mlp_norm");
    block.up = AddLinear(plan, at + "mlp.Wi", plan.hidden, 2 * plan.inner, mlp_bias);
    block.down = AddLinear(plan, at + "mlp.Wo", plan.inner, plan.hidden, mlp_bias);
  }
  plan.final_norm = add_norm("model.final_norm");
  if (plan.task != Task::kClassify) return;
  ClassifierSpec& classifier = plan.classifier;
  constexpr std::array<std::string_view, 2> kPoolings = {"cls", "mean"};
  if (config["classifier_pooling"].present() && config["classifier_pooling"].OneOf(kPoolings) == 1)
    classifier.pooling = ClassifierSpec::Pooling::kMean;
  classifier.dense =
      AddLinear(plan, "head.dense", plan.hidden, plan.hidden, config["classifier_bias"].BoolOr(false));
  classifier.activation = ReadActivation(config["classifier_activation"], ActivationFunction::kGelu);
  classifier.norm = add_norm("head.norm");
  AddScores(config, plan, "classifier", true);
}

}  // namespace ballast
