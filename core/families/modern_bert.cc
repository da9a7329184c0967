#include <array>
#include <cmath>

#include "core/base/format.h"
#include "core/families/builder.h"

namespace ballast {

void DescribeModernBert(const JsonValue& config, Network& network) {
  network.family = Family::kModernBert;
  network.causal = false;
  network.vocabulary = config["vocab_size"].IntOr(50368, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer / 3);
  network.inner = config["intermediate_size"].IntOr(1152, 1, kWidestLayer / 2);
  network.context = config["max_position_embeddings"].IntOr(8192, 1, kLargestTable);
  network.activation = ReadActivation(config["hidden_activation"], ActivationFunction::kGelu);
  ReadEvenHeads(config["num_attention_heads"], network);
  if (network.head_size % 2 != 0)
    config["num_attention_heads"].Refuse("but rotated heads must be of an even size");
  config["rope_scaling"].RefuseUnless("null");
  const double global_base = config["global_rope_theta"].PositiveOr(160'000);
  const JsonValue local_base = config["local_rope_theta"];
  network.rotaries = {
      DescribeRotary(config, config["rope_parameters"]["full_attention"], global_base, network),
      DescribeRotary(config, config["rope_parameters"]["sliding_attention"],
                     local_base.PositiveOr(local_base.missing() ? 10'000 : global_base), network)};
  const auto add_norm = [&](const std::string& module) {
    NormSpec norm = AddNorm(network, module, network.hidden, config["norm_eps"].PositiveOr(1e-5),
                            config["norm_bias"].BoolOr(false));
    norm.centred = true;
    return norm;
  };
  const bool attention_bias = config["attention_bias"].BoolOr(false);
  const bool mlp_bias = config["mlp_bias"].BoolOr(false);
  const int64_t period = config["global_attn_every_n_layers"].IntOr(3, 1, kLargestTable);

  const int64_t reach = config["sliding_window"].IntOr(
      config["local_attention"].IntOr(128, 0, kLargestTable) / 2, 0, kLargestTable);
  network.optional_prefix = "model.";
  network.ignored = {"head.*", "decoder.*"};
  network.token_table = AddTable(network, "model.embeddings.tok_embeddings", network.vocabulary);
  network.embedding_norm = add_norm("model.embeddings.norm");
  for (const bool slides : ReadSliding(config, config["num_hidden_layers"].IntOr(22, 1, kMostLayers),
                                       [&](int64_t layer) { return layer % period != 0; })) {
    const std::string at = Format("model.layers.{}.", network.blocks.size());
    BlockSpec& block = network.blocks.emplace_back();
    block.window = slides ? reach + 1 : 0;
    block.rotary = slides ? 1 : 0;
    block.attention_scale = 1 / std::sqrt(static_cast<float>(network.head_size));
    if (network.blocks.size() > 1) block.attention_norm = add_norm(at + "attn_norm");
    block.query_key_value =
        AddLinear(network, at + "attn.Wqkv", network.hidden, 3 * network.hidden, attention_bias);
    block.attention_output =
        AddLinear(network, at + "attn.Wo", network.hidden, network.hidden, attention_bias);
    block.mlp_norm = add_norm(at + "mlp_norm");
    block.up = AddLinear(network, at + "mlp.Wi", network.hidden, 2 * network.inner, mlp_bias);
    block.down = AddLinear(network, at + "mlp.Wo", network.inner, network.hidden, mlp_bias);
  }
  network.final_norm = add_norm("model.final_norm");
  if (network.task != Task::kClassify) return;
  ClassifierSpec& classifier = network.classifier;
  constexpr std::array<std::string_view, 2> kPoolings = {"cls", "mean"};
  if (config["classifier_pooling"].present() && config["classifier_pooling"].OneOf(kPoolings) == 1)
    classifier.pooling = ClassifierSpec::Pooling::kMean;
  classifier.dense = AddLinear(network, "head.dense", network.hidden, network.hidden,
                               config["classifier_bias"].BoolOr(false));
  classifier.activation = ReadActivation(config["classifier_activation"], ActivationFunction::kGelu);
  classifier.norm = add_norm("head.norm");
  AddScores(config, network, "classifier", true);
}

}  // namespace ballast
