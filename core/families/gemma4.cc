#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"
#include "core/nn/gemma4_branches.h"

namespace ballast {
namespace {

// What differs between gemma4_text and gemma4_unified_text, where a configuration is silent.
struct Gemma4Defaults {
  int64_t context = 0;
  int64_t window = 0;
  int64_t layer_embedding = 0;
};

// Sliding layers and full ones each have their own heads and RoPE.
struct Gemma4Attention {
  AttentionSpec spec;
  std::shared_ptr<const RotarySpec> rotary;
  std::optional<int64_t> last_cache;  // The latest layer of this kind that has a KV cache.
};

class Gemma4 {
 public:
  Gemma4(const JsonValue& config, Network& network, const Gemma4Defaults& defaults);

  void Build();

 private:
  // The heads of one layer. Saved configurations list them by layer; published ones name those of full
  // layers.
  AttentionSpec ReadHeads(int64_t layer, bool slides) const;
  std::shared_ptr<const RotarySpec> ReadRope(bool slides, int64_t head_size);
  LayerEmbeddings AddLayerEmbeddings();
  std::shared_ptr<const Branch> AddAttention(int64_t window);
  Residual AddFeedForward();
  Residual AddEmbeddingGate();

  int64_t layer() const { return std::ssize(network_.layers); }
  bool borrows_cache() const { return layer() >= decoder_.layers() - borrowing_layers_; }

  const JsonValue config_;
  Network& network_;
  Decoder decoder_;
  const int64_t window_;
  const int64_t embedding_width_;   // Of each layer's own embedding, or 0.
  const int64_t borrowing_layers_;  // The last ones, which attend over the KV caches of earlier layers.
  const bool keys_are_values_;      // In full layers.
  Gemma4Attention sliding_;
  Gemma4Attention full_;
};

Gemma4::Gemma4(const JsonValue& config, Network& network, const Gemma4Defaults& defaults)
    : config_(config),
      network_(network),
      decoder_(config, network,
               {.vocabulary = 262'144,
                .hidden = 2304,
                .inner = 9216,
                .layers = 30,
                .heads = 8,
                .kv_heads = 4,
                .head_size = 256,
                .context = defaults.context,
                .tied = true}),
      window_(config["sliding_window"].IntOr(defaults.window, 1, kLargestTable)),
      embedding_width_(config["hidden_size_per_layer_input"].IntOr(
          config["hidden_size_per_layer_input"].missing() ? defaults.layer_embedding : 0, 0,
          kWidestLayer / decoder_.layers())),
      borrowing_layers_(config["num_kv_shared_layers"].IntOr(0, 0, decoder_.layers() - 1)),
      keys_are_values_(config["attention_k_eq_v"].BoolOr(false)) {
  decoder_.activation_field = "hidden_activation";
  decoder_.default_activation = ActivationFunction::kGeluTanh;
}

AttentionSpec Gemma4::ReadHeads(int64_t layer, bool slides) const {
  JsonValue size;
  JsonValue kv_heads;
  int64_t usual_size = decoder_.attention.head_size;
  const JsonValue listed = config_["per_layer_config"];
  if (listed.missing() && !slides) {
    usual_size = 512;
    size = config_["global_head_dim"];
    if (keys_are_values_) kv_heads = config_["num_global_key_value_heads"];
  } else if (listed.present()) {
    for (const auto& [key, own] : listed.Members()) {
      int64_t index = -1;
      std::from_chars(key.data(), key.data() + key.size(), index);
      if (index < 0 || index >= decoder_.layers()) own.Refuse("but there is no such layer");
      if (index != layer) continue;
      for (const auto& [field, value] : own.Members()) {
        if (field != "head_dim" && field != "num_key_value_heads")
          value.Refuse("but only head_dim and num_key_value_heads may differ by layer");
      }
      size = own["head_dim"];
      kv_heads = own["num_key_value_heads"];
    }
  }
  AttentionSpec spec = decoder_.attention;
  spec.scale = 1;
  spec.head_size = size.IntOr(usual_size, 2, kLargestHead);
  if (spec.head_size % 2 != 0) size.Refuse("but it must be even");
  spec.kv_heads = kv_heads.IntOr(spec.kv_heads, 1, spec.heads);
  if (spec.heads % spec.kv_heads != 0) kv_heads.Refuse(Format("but it must divide the {} heads", spec.heads));
  return spec;
}

std::shared_ptr<const RotarySpec> Gemma4::ReadRope(bool slides, int64_t head_size) {
  constexpr std::string_view kUsual = R"({
      "sliding_attention": {"rope_theta": 1e4},
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";
  config_["rope_scaling"].RefuseUnless("null");
  const JsonValue given = config_["rope_parameters"];
  const JsonValue ropes =
      given.present() ? given : JsonValue::Parse(kUsual, "Gemma 4's usual rope_parameters");
  const JsonValue rope = ropes[slides ? "sliding_attention" : "full_attention"];
  return ReadRotary(config_, rope, rope["rope_theta"].Number(), head_size, network_);
}

LayerEmbeddings Gemma4::AddLayerEmbeddings() {
  const std::string& prefix = network_.decoder_prefix;
  const int64_t width = decoder_.layers() * embedding_width_;
  const JsonValue size = config_["vocab_size_per_layer_input"];
  const int64_t rows = size.IntOr(262'144, 1, kLargestTable);
  if (rows < network_.vocabulary) size.Refuse(Format("but there are {} tokens", network_.vocabulary));
  return {.projection = AddLinear(network_, prefix + "per_layer_model_projection", network_.hidden, width),
          .norm = decoder_.AddNormOf(prefix + "per_layer_projection_norm", embedding_width_),
          .table = AddWeight(network_, prefix + "embed_tokens_per_layer.weight", {rows, width},
                             WeightUse::kTable)};
}

std::shared_ptr<const Branch> Gemma4::AddAttention(int64_t window) {
  const bool slides = window > 0;
  const AttentionSpec heads = ReadHeads(layer(), slides);
  Gemma4Attention& kind = slides ? sliding_ : full_;
  if (!kind.rotary) kind = {.spec = heads, .rotary = ReadRope(slides, heads.head_size)};
  if (heads.head_size != kind.spec.head_size || heads.kv_heads != kind.spec.kv_heads)
    config_["per_layer_config"].Refuse("but layers of one type must have the same heads");

  auto attention = NextAttention(network_, heads);
  attention->spec.window = window;
  attention->rotary = kind.rotary;
  const LinearForm form{.bias = config_["attention_bias"].BoolOr(false)};
  const auto project = [&](std::string_view name, int64_t count) {
    attention->projections.push_back(
        AddLinear(network_, decoder_.InLayer(name), network_.hidden, count * heads.head_size, form));
  };
  project("self_attn.q_proj", heads.heads);
  attention->query_norm = decoder_.AddNormOf(decoder_.InLayer("self_attn.q_norm"), heads.head_size);
  if (borrows_cache()) {
    if (!kind.last_cache)
      config_["num_kv_shared_layers"].Refuse(
          Format("but no layer before those is of layer {}'s type", layer()));
    attention->spec.layer = *kind.last_cache;
    attention->spec.borrows_cache = true;
    network_.ignored.push_back(decoder_.InLayer("self_attn.[kv]_*"));  // Some checkpoints have them, unused.
  } else {
    kind.last_cache = layer();
    project("self_attn.k_proj", heads.kv_heads);
    if (slides || !keys_are_values_) project("self_attn.v_proj", heads.kv_heads);
    attention->key_norm = decoder_.AddNormOf(decoder_.InLayer("self_attn.k_norm"), heads.head_size);
    attention->value_norm = {.width = heads.head_size, .epsilon = attention->key_norm->epsilon};
  }
  attention->output_projection = AddLinear(network_, decoder_.InLayer("self_attn.o_proj"),
                                           heads.heads * heads.head_size, network_.hidden, form);
  return attention;
}

Residual Gemma4::AddFeedForward() {
  const bool doubled = borrows_cache() && config_["use_double_wide_mlp"].BoolOr(false);
  const int64_t width = (doubled ? 2 : 1) * decoder_.inner();
  if (width > kWidestLayer) config_["intermediate_size"].Refuse("which is too wide to be doubled");
  const NormSpec input_norm = decoder_.AddNorm("pre_feedforward_layernorm");
  const std::shared_ptr<const Mlp> mlp = decoder_.AddMlp(width);
  if (!config_["enable_moe_block"].BoolOr(false))
    return {.input_norm = input_norm,
            .branch = mlp,
            .output_norm = decoder_.AddNorm("post_feedforward_layernorm")};

  const auto both = std::make_shared<MlpBesideExperts>();
  both->mlp_input_norm = input_norm;
  both->mlp = mlp;
  both->mlp_output_norm = decoder_.AddNorm("post_feedforward_layernorm_1");
  ExpertsSpec& routed = both->routed;
  // Neither count has a default.
  const JsonValue count = config_["num_experts"];
  const JsonValue chosen = config_["top_k_experts"];
  routed = ReadExpertCounts(count, count.Int(1, kLargestTable), chosen, chosen.Int(1, kLargestTable));
  routed.activation = decoder_.activation();
  both->router_norm = input_norm;
  both->router_norm.weight =
      AddWeight(network_, decoder_.InLayer("router.scale"), {network_.hidden}, WeightUse::kVector);
  both->router = AddRouter(network_, decoder_.InLayer("router.proj"), routed.count);
  routed.router.expert_scales =
      AddWeight(network_, decoder_.InLayer("router.per_expert_scale"), {routed.count}, WeightUse::kVector);
  both->routed_input_norm = decoder_.AddNorm("pre_feedforward_layernorm_2");
  AddExperts(network_, decoder_.InLayer("experts"), config_["moe_intermediate_size"].Int(1, kWidestLayer),
             routed);
  both->routed_output_norm = decoder_.AddNorm("post_feedforward_layernorm_2");
  return {.branch = both, .output_norm = decoder_.AddNorm("post_feedforward_layernorm")};
}

Residual Gemma4::AddEmbeddingGate() {
  const auto gate = std::make_shared<EmbeddingGate>();
  gate->layer = layer();
  gate->activation = decoder_.activation();
  gate->gate =
      AddLinear(network_, decoder_.InLayer("per_layer_input_gate"), network_.hidden, embedding_width_);
  gate->projection =
      AddLinear(network_, decoder_.InLayer("per_layer_projection"), embedding_width_, network_.hidden);
  return {.branch = gate, .output_norm = decoder_.AddNorm("post_per_layer_input_norm")};
}

void Gemma4::Build() {
  // That value makes only an image's tokens look both ways.
  config_["use_bidirectional_attention"].RefuseUnless(R"("vision")");
  network_.embedding_scale = std::sqrt(static_cast<float>(network_.hidden));
  if (const JsonValue cap = config_["final_logit_softcapping"]; cap.present())
    network_.logit_cap = static_cast<float>(cap.PositiveOr(0));

  std::vector<int64_t> windows =
      decoder_.ReadWindows(window_, [](int64_t index) { return (index + 1) % 6 != 0; });
  windows.back() = 0;  // transformers makes the last layer a full one, whatever layer_types says.
  for (const int64_t window : windows) {
    Layer made;
    if (embedding_width_ > 0 && layer() == 0) made.embeddings = AddLayerEmbeddings();
    made.residuals = {{.input_norm = decoder_.AddNorm("input_layernorm"),
                       .branch = AddAttention(window),
                       .output_norm = decoder_.AddNorm("post_attention_layernorm")},
                      AddFeedForward()};
    if (embedding_width_ > 0) made.residuals.push_back(AddEmbeddingGate());
    made.scalar = AddWeight(network_, decoder_.InLayer("layer_scalar"), {1}, WeightUse::kVector);
    network_.layers.push_back(std::move(made));
  }
  decoder_.Finish();
}

}  // namespace

// Gemma 3's order of norms, with plain weights. Its small sizes have an embedding for each layer and share KV
// caches between layers, its large ones use keys as values, and one has experts beside its MLP.
void DescribeGemma4(const JsonValue& config, Network& network) {
  Gemma4(config, network, {.context = 131'072, .window = 512, .layer_embedding = 256}).Build();
}

void DescribeMultimodalGemma4(const JsonValue& config, Network& network) {
  DescribeTextModel(config, network, DescribeGemma4, {.tied = true});
}

// The same text model, in checkpoints that have no towers for images and sound.
void DescribeUnifiedGemma4(const JsonValue& config, Network& network) {
  Gemma4(config, network, {.context = 262'144, .window = 1024}).Build();
}

void DescribeMultimodalUnifiedGemma4(const JsonValue& config, Network& network) {
  DescribeTextModel(config, network, DescribeUnifiedGemma4, {.tied = true});
}

}  // namespace ballast
