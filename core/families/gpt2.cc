#include "core/families/builder.h"

namespace ballast {

void DescribeGpt2(const JsonValue& config, Network& network) {
  network.vocabulary = config["vocab_size"].IntOr(50257, 1, kLargestTable);
  const int64_t hidden = AliasedField(config, "n_embd", "hidden_size").IntOr(768, 1, kWidestLayer / 4);
  network.hidden = hidden;
  const int64_t inner = config["n_inner"].IntOr(4 * hidden, 1, kWidestLayer);
  network.context =
      AliasedField(config, "n_positions", "max_position_embeddings").IntOr(1024, 1, kLargestTable);
  const ActivationFunction activation =
      ReadActivation(config["activation_function"], ActivationFunction::kGeluTanh);
  AttentionSpec heads = ReadEvenHeads(AliasedField(config, "n_head", "num_attention_heads"), hidden);
  if (!config["scale_attn_weights"].BoolOr(true)) heads.scale = 1;
  const bool scales_by_depth = config["scale_attn_by_inverse_layer_idx"].BoolOr(false);
  const double epsilon = config["layer_norm_epsilon"].PositiveOr(1e-5);
  const int64_t layers = AliasedField(config, "n_layer", "num_hidden_layers").IntOr(12, 1, kMostLayers);

  network.tokenizer = {.usual_class = "GPT2Tokenizer"};
  network.optional_prefix = "transformer.";
  network.ignored = {"*.attn.bias", "*.attn.masked_bias"};
  network.token_table = AddTable(network, "transformer.wte", network.vocabulary);
  network.position_table = AddTable(network, "transformer.wpe", network.context);
  // No published configuration has this field. One that is made from a GGUF file does.
  const LinearForm conv1d{.bias = true, .input_major = !config["output_major"].BoolOr(false)};
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("transformer.h.{}.", layer);
    const NormSpec attention_norm = AddLayerNorm(network, at + "ln_1", epsilon);
    const auto attention = NextAttention(network, heads);
    if (scales_by_depth) attention->spec.scale /= static_cast<float>(layer + 1);
    attention->projections = {AddLinear(network, at + "attn.c_attn", hidden, 3 * hidden, conv1d)};
    attention->output_projection = AddLinear(network, at + "attn.c_proj", hidden, hidden, conv1d);

    const NormSpec mlp_norm = AddLayerNorm(network, at + "ln_2", epsilon);
    const auto mlp = std::make_shared<Mlp>();
    mlp->activation = activation;
    mlp->up = AddLinear(network, at + "mlp.c_fc", hidden, inner, conv1d);
    mlp->down = AddLinear(network, at + "mlp.c_proj", inner, hidden, conv1d);
    network.layers.push_back({{{attention_norm, attention}, {mlp_norm, mlp}}});
  }
  network.final_norm = AddLayerNorm(network, "transformer.ln_f", epsilon);
  AddHead(network, config["tie_word_embeddings"].BoolOr(true));
  // The last norm feeds the head a few huge channels, and there even 8 bits cost over 1% of perplexity.
  network.quantizes_head = false;
}

}  // namespace ballast
