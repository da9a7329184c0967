#include <algorithm>
#include <cmath>
#include <memory>
#include <string>

#include "core/base/format.h"
#include "core/families/builder.h"
#include "core/families/encoder_heads.h"
#include "core/nn/mlp.h"

namespace ballast {
namespace {

// Nomic's checkpoints name their settings as GPT-2 does. transformers has BERT's names, and saves both.
JsonValue NomicField(const JsonValue& published, const JsonValue& standard) {
  if (!published.present()) return standard;
  if (standard.present() && standard.PositiveOr(0) != published.PositiveOr(0))
    published.Refuse(
        Format("but the same setting is {} under transformers' name for it", standard.PositiveOr(0)));
  return published;
}

// Nomic's own code has settings for other architectures than the one that transformers computes.
void RefuseOtherNomicForms(const JsonValue& config) {
  for (const std::string_view field :
       {"causal", "is_decoder", "prenorm", "parallel_block", "use_rms_norm", "qkv_proj_bias", "mlp_fc1_bias",
        "mlp_fc2_bias", "rotary_emb_interleaved", "rotary_head_dim", "norm_mlp",
        "scale_attn_by_inverse_layer_idx"}) {
    config[field].RefuseUnless("false");
  }
  config["activation_function"].RefuseUnless(R"("swiglu")");
  if (config["activation_function"].present()) config["hidden_act"].RefuseUnless(R"("silu")");
  config["scale_attn_weights"].RefuseUnless("true");
  config["rotary_emb_fraction"].RefuseUnless("1");
  config["rotary_emb_scale_base"].RefuseUnless("null");
  config["moe_every_n_layers"].RefuseUnless("0");
}

std::shared_ptr<const RotarySpec> ReadNomicRotary(const JsonValue& config, int64_t head_size,
                                                  Network& network) {
  const JsonValue rope = config[config["rope_scaling"].present() ? "rope_scaling" : "rope_parameters"];
  const JsonValue theta = (rope["rope_theta"].present() ? rope : config)["rope_theta"];
  network.context = config["max_position_embeddings"].IntOr(2048, 1, kLargestTable);
  if (config["rotary_scaling_factor"].present()) {
    // Nomic's code changes the angles of any sequence that is longer than those it was trained on.
    network.context =
        std::min(network.context, config["max_trained_positions"].IntOr(2048, 1, kLargestTable));
  } else if (RopeType(rope).StringOr("default") == "default") {
    network.context = std::max(network.context, config["n_positions"].IntOr(1, 1, kLargestTable));
  }
  return ReadRotary(config, rope, NomicField(config["rotary_emb_base"], theta).PositiveOr(1000), head_size,
                    network);
}

AttentionSpec ReadNomicHeads(const JsonValue& config, int64_t hidden) {
  const int64_t count = NomicField(config["n_head"], config["num_attention_heads"]).IntOr(12, 1, hidden);
  const int64_t size = config["head_dim"].IntOr(hidden / count, 1, kLargestHead);
  if (size % 2 != 0 || size > kLargestHead || size == 0 || count * size > kWidestLayer)
    config["head_dim"].Refuse(
        Format("and {} heads of {} cannot be rotated; an even size up to {} is expected", count, size,
               kLargestHead));
  return {
      .heads = count, .kv_heads = count, .head_size = size, .scale = 1 / std::sqrt(static_cast<float>(size))};
}

// The weights have transformers' names. Nomic publishes others, under which transformers also saves them.
void AcceptNomicNames(Network& network) {
  network.optional_prefix = "nomic_bert.";
  network.renamings = {{"layers.", "encoder.layers."},
                       {"embeddings.LayerNorm", "emb_ln"},
                       {"self_attn.o_proj", "attn.out_proj"},
                       {"up_proj", "fc11"},
                       {"gate_proj", "fc12"},
                       {"down_proj", "fc2"},
                       {"post_attention_layernorm", "norm1"},
                       {"post_mlp_layernorm", "norm2"}};
  network.fusions = {{".attn.Wqkv.", {".self_attn.q_proj.", ".self_attn.k_proj.", ".self_attn.v_proj."}}};
  network.ignored = {"cls.*", "*pooler.dense.*", "*inv_freq"};
}

}  // namespace

// BERT's order of norms, with RoPE for positions, a gated MLP and no biases.
void DescribeNomicBert(const JsonValue& config, Network& network) {
  RefuseOtherNomicForms(config);
  network.causal = false;
  network.tokenizer = {.usual_class = "BertTokenizer"};
  network.vocabulary = config["vocab_size"].IntOr(30528, 1, kLargestTable);
  network.token_types = config["type_vocab_size"].IntOr(2, 1, kLargestTable);
  const int64_t hidden = NomicField(config["n_embd"], config["hidden_size"]).IntOr(768, 1, kWidestLayer);
  network.hidden = hidden;
  const int64_t inner =
      NomicField(config["n_inner"], config["intermediate_size"]).IntOr(3072, 1, kWidestLayer);
  const int64_t layers = NomicField(config["n_layer"], config["num_hidden_layers"]).IntOr(12, 1, kMostLayers);
  const double epsilon = NomicField(config["layer_norm_epsilon"], config["layer_norm_eps"]).PositiveOr(1e-12);
  const ActivationFunction activation = ReadActivation(config["hidden_act"], ActivationFunction::kSilu);
  const AttentionSpec heads = ReadNomicHeads(config, hidden);
  const int64_t attended = heads.heads * heads.head_size;
  const auto rotary = ReadNomicRotary(config, heads.head_size, network);

  AcceptNomicNames(network);
  network.token_table = AddTable(network, "nomic_bert.embeddings.word_embeddings", network.vocabulary);
  network.type_table = AddTable(network, "nomic_bert.embeddings.token_type_embeddings", network.token_types);
  network.embedding_norm = AddLayerNorm(network, "nomic_bert.embeddings.LayerNorm", epsilon);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("nomic_bert.layers.{}.", layer);
    const auto attention = NextAttention(network, heads);
    attention->rotary = rotary;
    for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"})
      attention->projections.push_back(AddLinear(network, at + name, hidden, attended));
    attention->output_projection = AddLinear(network, at + "self_attn.o_proj", attended, hidden);
    const NormSpec attention_norm = AddLayerNorm(network, at + "post_attention_layernorm", epsilon);

    const auto mlp = std::make_shared<Mlp>();
    mlp->activation = activation;
    mlp->gate = AddLinear(network, at + "mlp.gate_proj", hidden, inner);
    mlp->up = AddLinear(network, at + "mlp.up_proj", hidden, inner);
    mlp->down = AddLinear(network, at + "mlp.down_proj", inner, hidden);
    const NormSpec mlp_norm = AddLayerNorm(network, at + "post_mlp_layernorm", epsilon);
    network.layers.push_back(
        {{{.branch = attention, .sum_norm = attention_norm}, {.branch = mlp, .sum_norm = mlp_norm}}});
  }
  AddEncoderHead(config, network, {.dense = "nomic_bert.pooler.dense", .scores = "classifier"});
}

}  // namespace ballast
