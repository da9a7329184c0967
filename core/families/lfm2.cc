#include <algorithm>
#include <memory>

#include "core/base/arithmetic.h"
#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"
#include "core/families/recurrent.h"
#include "core/nn/gated_convolution.h"

namespace ballast {

// LFM2: gated short convolutions in most layers, and attention in the rest.

namespace {

constexpr MlpNames kLfm2Mlp = {.module = "feed_forward", .gate = "w1", .up = "w3", .down = "w2"};

Decoder BeginLfm2(const JsonValue& config, Network& network, int64_t usual_hidden) {
  Decoder decoder(config, network,
                  {.vocabulary = 65'536,
                   .hidden = usual_hidden,
                   .kv_heads = 8,
                   .context = 128'000,
                   .rope_base = 1'000'000,
                   .tied = true,
                   .epsilon = 1e-5});
  config["hidden_act"].RefuseUnless(R"("silu")");
  decoder.normalizes_queries_and_keys = true;
  decoder.epsilon_field = "norm_eps";
  decoder.mixer_norm_name = "operator_norm";
  decoder.feed_forward_norm_name = "ffn_norm";
  decoder.query_norm_name = "self_attn.q_layernorm";
  decoder.key_norm_name = "self_attn.k_layernorm";
  decoder.attention_output_name = "self_attn.out_proj";
  decoder.final_norm_name = "embedding_norm";
  return decoder;
}

std::shared_ptr<const Branch> AddGatedConvolution(const Decoder& decoder) {
  Network& network = decoder.network();
  const int64_t hidden = network.hidden;
  const bool bias = decoder.config()["conv_bias"].BoolOr(false);
  const int64_t width = decoder.config()["conv_L_cache"].IntOr(3, 2, kWidestConvolution);
  auto mixer = std::make_shared<GatedConvolution>();
  mixer->input_projection =
      AddLinear(network, decoder.InLayer("conv.in_proj"), hidden, 3 * hidden, {.bias = bias});
  mixer->convolution =
      AddConvolution(network, decoder.InLayer("conv.conv"), hidden, {.width = width, .bias = bias});
  mixer->output_projection =
      AddLinear(network, decoder.InLayer("conv.out_proj"), hidden, hidden, {.bias = bias});
  return mixer;
}

void AddLfm2Layers(Decoder& decoder, const Decoder::BranchAdder& add_feed_forward) {
  const JsonValue& config = decoder.config();
  const auto rotary = decoder.ReadRope();
  const Decoder::BranchAdder add_attention = [&] { return decoder.AddAttention(rotary, 0); };
  const Decoder::BranchAdder add_convolution = [&] { return AddGatedConvolution(decoder); };
  const auto usual = [listed = config["full_attn_idxs"]](int64_t layer) {
    const auto is_this = [&](const JsonValue& each) { return each.Int(0, kLargestTable) == layer; };
    return !listed.present() || std::ranges::any_of(listed.Items(), is_this);
  };
  for (const bool attends : ReadAttentionLayers(config["layer_types"], decoder.layers(), usual))
    decoder.AddLayerOf(attends ? add_attention : add_convolution, add_feed_forward);
  decoder.Finish();
  if (const JsonValue tied = config["tie_embedding"]; tied.present())
    SetHeadTied(decoder.network(), tied.BoolOr(true));
}

// The stated width is usually that of an MLP with no gate, from which this one's is worked out.
int64_t ReadLfm2Width(const JsonValue& config) {
  const JsonValue stated = config[config["block_ff_dim"].present() ? "block_ff_dim" : "intermediate_size"];
  const int64_t width = stated.IntOr(12'288, 2, kWidestLayer);
  if (!config["block_auto_adjust_ff_dim"].BoolOr(true)) return width;
  const int64_t gated = 2 * width / 3;
  const JsonValue multiplier = config["block_ffn_dim_multiplier"];
  if (!multiplier.present() && !multiplier.missing()) return gated;
  const double scaled = multiplier.PositiveOr(1) * static_cast<double>(gated);
  if (scaled < 1 || 2 * scaled > kWidestLayer)
    multiplier.Refuse(Format("but the MLP's width must come to between 1 and {}", kWidestLayer / 2));
  return RoundUp(static_cast<int64_t>(scaled), config["block_multiple_of"].IntOr(256, 1, kWidestLayer / 2));
}

std::shared_ptr<const Branch> AddLfm2Mixture(const Decoder& decoder) {
  const JsonValue& config = decoder.config();
  Network& network = decoder.network();
  auto mixture = std::make_shared<Mixture>();
  ExpertsSpec& routed = mixture->routed;
  routed = ReadExpertCounts(config["num_experts"], 32, config["num_experts_per_tok"], 4);
  routed.router.scoring = RouterSpec::Scoring::kSigmoid;
  routed.router.renormalizes = config["norm_topk_prob"].BoolOr(true);
  routed.router.scale = static_cast<float>(config["routed_scaling_factor"].PositiveOr(1));
  mixture->router = AddRouter(network, decoder.InLayer("feed_forward.gate"), routed.count);
  if (config["use_expert_bias"].BoolOr(true)) {
    routed.router.choice_bias =
        AddWeight(network, decoder.InLayer("feed_forward.expert_bias"), {routed.count}, WeightUse::kVector);
  }
  AddExperts(network, decoder.InLayer("feed_forward.experts"),
             config["moe_intermediate_size"].IntOr(1792, 1, kWidestLayer), routed, kNumberedParts);
  return mixture;
}

}  // namespace

void DescribeLfm2(const JsonValue& config, Network& network) {
  Decoder decoder = BeginLfm2(config, network, 2560);
  const int64_t width = ReadLfm2Width(config);
  AddLfm2Layers(decoder, [&] { return decoder.AddMlp(width, kLfm2Mlp); });
}

void DescribeLfm2Moe(const JsonValue& config, Network& network) {
  Decoder decoder = BeginLfm2(config, network, 2048);
  if (!config["layer_types"].present()) config["layer_types"].Refuse("but it must list each layer's type");
  const int64_t dense_layers = config["num_dense_layers"].IntOr(2, 0, kMostLayers);
  AddLfm2Layers(decoder, [&]() -> std::shared_ptr<const Branch> {
    if (std::ssize(network.layers) >= dense_layers) return AddLfm2Mixture(decoder);
    return decoder.AddMlp(config["intermediate_size"].IntOr(7168, 1, kWidestLayer), kLfm2Mlp);
  });
}

}  // namespace ballast
