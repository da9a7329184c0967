#include <array>

#include "core/families/builder.h"
#include "core/families/encoder_heads.h"

namespace ballast {

// Most layers see a window on each side, with a RoPE of their own.
void DescribeModernBert(const JsonValue& config, Network& network) {
  network.causal = false;
  network.vocabulary = config["vocab_size"].IntOr(50368, 1, kLargestTable);
  const int64_t hidden = config["hidden_size"].IntOr(768, 1, kWidestLayer / 3);
  network.hidden = hidden;
  const int64_t inner = config["intermediate_size"].IntOr(1152, 1, kWidestLayer / 2);
  network.context = config["max_position_embeddings"].IntOr(8192, 1, kLargestTable);
  const ActivationFunction activation =
      ReadActivation(config["hidden_activation"], ActivationFunction::kGelu);
  const AttentionSpec heads = ReadEvenHeads(config["num_attention_heads"], hidden);
  if (heads.head_size % 2 != 0)
    config["num_attention_heads"].Refuse("but rotated heads must be of an even size");

  config["rope_scaling"].RefuseUnless("null");
  const JsonValue ropes = config["rope_parameters"];
  const double global_base = config["global_rope_theta"].PositiveOr(160'000);
  const JsonValue local_theta = config["local_rope_theta"];
  const double local_base = local_theta.PositiveOr(local_theta.missing() ? 10'000 : global_base);
  const auto global = ReadRotary(config, ropes["full_attention"], global_base, heads.head_size, network);
  const auto local = ReadRotary(config, ropes["sliding_attention"], local_base, heads.head_size, network);

  const auto add_norm = [&](const std::string& module) {
    return AddLayerNorm(network, module, config["norm_eps"].PositiveOr(1e-5),
                        config["norm_bias"].BoolOr(false));
  };
  const LinearForm in_attention{.bias = config["attention_bias"].BoolOr(false)};
  const LinearForm in_mlp{.bias = config["mlp_bias"].BoolOr(false)};
  const int64_t period = config["global_attn_every_n_layers"].IntOr(3, 1, kLargestTable);
  const int64_t reach = config["sliding_window"].IntOr(
      config["local_attention"].IntOr(128, 0, kLargestTable) / 2, 0, kLargestTable);

  network.tokenizer = {.overrides_files = true};
  network.optional_prefix = "model.";
  network.ignored = {"head.*", "decoder.*"};
  network.token_table = AddTable(network, "model.embeddings.tok_embeddings", network.vocabulary);
  network.embedding_norm = add_norm("model.embeddings.norm");
  for (const bool slides : ReadSliding(config, config["num_hidden_layers"].IntOr(22, 1, kMostLayers),
                                       [&](int64_t layer) { return layer % period != 0; })) {
    const std::string at = Format("model.layers.{}.", network.layers.size());
    std::optional<NormSpec> attention_norm;  // The embeddings' norm stands in for the first layer's.
    if (!network.layers.empty()) attention_norm = add_norm(at + "attn_norm");
    const auto attention = NextAttention(network, heads);
    attention->spec.window = slides ? reach + 1 : 0;
    attention->rotary = slides ? local : global;
    attention->projections = {AddLinear(network, at + "attn.Wqkv", hidden, 3 * hidden, in_attention)};
    attention->output_projection = AddLinear(network, at + "attn.Wo", hidden, hidden, in_attention);

    const NormSpec mlp_norm = add_norm(at + "mlp_norm");
    const auto mlp = std::make_shared<Mlp>();
    mlp->activation = activation;
    mlp->up = AddLinear(network, at + "mlp.Wi", hidden, 2 * inner, in_mlp);
    mlp->down = AddLinear(network, at + "mlp.Wo", inner, hidden, in_mlp);
    network.layers.push_back({{{attention_norm, attention}, {mlp_norm, mlp}}});
  }
  network.final_norm = add_norm("model.final_norm");
  if (network.task == Task::kEmbed) return;

  Classifier& classifier = network.classifier;
  constexpr std::array<std::string_view, 2> kPoolings = {"cls", "mean"};
  if (config["classifier_pooling"].present() && config["classifier_pooling"].OneOf(kPoolings) == 1)
    classifier.pooling = Classifier::Pooling::kMean;
  classifier.dense =
      AddLinear(network, "head.dense", hidden, hidden, {.bias = config["classifier_bias"].BoolOr(false)});
  classifier.activation = ReadActivation(config["classifier_activation"], ActivationFunction::kGelu);
  classifier.norm = add_norm("head.norm");
  if (ScoresTokens(network.task)) {
    AddTokenScores(config, network, "classifier");
  } else {
    AddScores(config, network, "classifier", {.bias = true});
  }
}

}  // namespace ballast
