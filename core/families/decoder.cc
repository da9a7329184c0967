#include "core/families/decoder.h"

#include <cmath>
#include <utility>

namespace ballast {
namespace {

AttentionSpec ReadGroupedHeads(const JsonValue& config, const DecoderDefaults& defaults, int64_t hidden) {
  AttentionSpec spec;
  spec.heads = config["num_attention_heads"].IntOr(defaults.heads, 1, kWidestLayer / kLargestHead);
  const JsonValue shared = config["num_key_value_heads"];
  spec.kv_heads =
      shared.IntOr(shared.missing() ? defaults.kv_heads.value_or(spec.heads) : spec.heads, 1, spec.heads);
  if (spec.heads % spec.kv_heads != 0) shared.Refuse(Format("but it must divide the {} heads", spec.heads));
  spec.head_size =
      config["head_dim"].IntOr(defaults.head_size.value_or(hidden / spec.heads), 2, kLargestHead);
  if (spec.head_size % 2 != 0 || spec.head_size < 2 || spec.head_size > kLargestHead)
    config["head_dim"].Refuse(
        Format("and heads of {} are not an even size up to {}", spec.head_size, kLargestHead));
  spec.scale = 1 / std::sqrt(static_cast<float>(spec.head_size));
  return spec;
}

}  // namespace

Decoder::Decoder(const JsonValue& config, Network& network, const DecoderDefaults& defaults)
    : config_(config), network_(network), defaults_(defaults) {
  network.vocabulary = config["vocab_size"].IntOr(defaults.vocabulary, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(defaults.hidden, 1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(defaults.context, 1, kLargestTable);
  attention = ReadGroupedHeads(config, defaults, network.hidden);
  layers_ = config["num_hidden_layers"].IntOr(defaults.layers, 1, kMostLayers);

  network.optional_prefix = "model.";
  network.token_table = AddTable(network, network.decoder_prefix + "embed_tokens", network.vocabulary);
}

int64_t Decoder::inner() const {
  const JsonValue size = config_["intermediate_size"];
  return defaults_.inner ? size.IntOr(*defaults_.inner, 1, kWidestLayer) : size.Int(1, kWidestLayer);
}

std::shared_ptr<const RotarySpec> Decoder::ReadRope() {
  network_.ignored.emplace_back("*rotary_emb.inv_freq");
  config_["rope_interleaved"].RefuseUnless("false");
  const double base = config_["rope_theta"].PositiveOr(
      config_["rope_parameters"]["rope_theta"].PositiveOr(defaults_.rope_base));
  return ReadRotary(config_, RopeParameters(), base, attention.head_size, network_, defaults_.rotated_share);
}

// transformers 4 writes rope_theta and rope_scaling; 5 writes both inside rope_parameters.
JsonValue Decoder::RopeParameters() const {
  for (const std::string_view field : {"rope_scaling", "rope_parameters"}) {
    if (config_[field].present()) return config_[field];
  }
  return JsonValue::Parse(defaults_.rope, "the family's usual rope_parameters");
}

std::vector<int64_t> Decoder::ReadWindows(int64_t window, const std::function<bool(int64_t)>& usual) const {
  std::vector<int64_t> windows;
  for (const bool slides :
       ReadSliding(config_, layers_, [&](int64_t layer) { return window > 0 && (!usual || usual(layer)); })) {
    if (slides && window == 0)
      config_["layer_types"].Items()[windows.size()].Refuse("but no sliding window is in use");
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

std::string Decoder::InLayer(std::string_view name) const {
  return Format("{}layers.{}.{}", network_.decoder_prefix, network_.layers.size(), name);
}

NormSpec Decoder::AddNormOf(const std::string& module, int64_t width) {
  const NormSpec norm =
      AddRmsNorm(network_, module, width, config_[epsilon_field].PositiveOr(defaults_.epsilon));
  network_.weights[norm.weight].use = norm_use;
  return norm;
}

NormSpec Decoder::AddNorm(std::string_view name) { return AddNormOf(InLayer(name), network_.hidden); }

std::shared_ptr<SelfAttention> Decoder::AddAttention(std::shared_ptr<const RotarySpec> rotary,
                                                     int64_t window) {
  const int64_t hidden = network_.hidden;
  const int64_t query = attention.heads * attention.head_size;
  const int64_t kv = attention.kv_heads * attention.head_size;
  std::shared_ptr<SelfAttention> made = NextAttention(network_, attention);
  made->spec.window = window;
  made->gated = gates_attention;
  made->rotary = std::move(rotary);
  made->projections = {AddLinear(network_, InLayer("self_attn.q_proj"), hidden,
                                 gates_attention ? 2 * query : query, {.bias = qkv_bias}),
                       AddLinear(network_, InLayer("self_attn.k_proj"), hidden, kv, {.bias = qkv_bias}),
                       AddLinear(network_, InLayer("self_attn.v_proj"), hidden, kv, {.bias = qkv_bias})};
  if (normalizes_queries_and_keys) {
    made->query_norm = AddNormOf(InLayer(query_norm_name), attention.head_size);
    made->key_norm = AddNormOf(InLayer(key_norm_name), attention.head_size);
  }
  made->output_projection =
      AddLinear(network_, InLayer(attention_output_name), query, hidden, {.bias = output_bias});
  return made;
}

std::shared_ptr<Mlp> Decoder::AddMlp(int64_t width, const MlpNames& names) {
  const auto add = [&](std::string_view name, int64_t inputs, int64_t outputs) {
    return AddLinear(network_, InLayer(Format("{}.{}", names.module, name)), inputs, outputs,
                     {.bias = mlp_bias});
  };
  auto mlp = std::make_shared<Mlp>();
  mlp->activation = activation();
  if (!names.gate.empty()) mlp->gate = add(names.gate, network_.hidden, width);
  mlp->up = add(names.up, network_.hidden, mlp->gate ? width : 2 * width);
  mlp->down = add(names.down, width, network_.hidden);
  return mlp;
}

void Decoder::AddLayer(std::shared_ptr<const RotarySpec> rotary, int64_t window) {
  AddLayerOf([&] { return AddAttention(std::move(rotary), window); }, [&] { return AddMlp(); });
}

void Decoder::AddLayerOf(const BranchAdder& add_mixer, const BranchAdder& add_feed_forward) {
  const Residual first{
      .input_norm = AddNorm(mixer_norm_name), .branch = add_mixer(), .scale = residual_scale};
  const Residual second{
      .input_norm = AddNorm(feed_forward_norm_name), .branch = add_feed_forward(), .scale = residual_scale};
  network_.layers.push_back({{first, second}});
}

void Decoder::Finish() {
  network_.final_norm = AddNormOf(Format("{}{}", network_.decoder_prefix, final_norm_name), network_.hidden);
  const bool tied = config_["tie_word_embeddings"].BoolOr(defaults_.tied);
  if (network_.generates()) {
    AddHead(network_, tied);
    return;
  }
  network_.ignored.emplace_back("lm_head.weight");
  const JsonValue pad = config_["pad_token_id"];
  network_.classifier.pooling = Classifier::Pooling::kLast;
  network_.classifier.skipped_id = pad.missing() ? defaults_.pad_id : pad.IntOr(-1, -1, kLargestTable);
  if (network_.task == Task::kClassify) AddScores(config_, network_, "score", {});
}

}  // namespace ballast
