#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/families/builder.h"
#include "core/gguf/decoder_translation.h"
#include "core/gguf/placement.h"

namespace ballast {
namespace {

// `ending` is that of the keys of one kind of layer.
int64_t ReadGemma4HeadSize(Translation& gguf, std::string_view ending) {
  const int64_t size = gguf.Key(Format("attention.key_length{}", ending)).Int(2, kLargestHead);
  for (const std::string_view key : {"attention.value_length", "rope.dimension_count"})
    gguf.Key(Format("{}{}", key, ending)).RefuseUnless(std::to_string(size));
  return size;
}

// Full layers turn only their fastest pairs of columns. The file stops the rest with a huge divisor.
nlohmann::json TranslateProportionalRope(Translation& gguf, int64_t head_size) {
  const std::string name = "rope_freqs.weight";
  const int64_t pairs = gguf.SizeOfTensor(name, 0);
  const std::vector<float> divisors = gguf.file().ReadFloats(name);
  const auto still = std::ranges::find_if(divisors, [](float divisor) { return divisor != 1; });
  if (2 * pairs != head_size ||
      !std::all_of(still, divisors.end(), [](float divisor) { return divisor >= 1e20F; })) {
    FailFile("{}: tensor '{}' is not {} values that go from ones to infinities, as Gemma 4's RoPE has",
             gguf.file().path().native(), name, head_size / 2);
  }
  gguf.IgnoreTensors(name);
  // The family rounds the product down, so the share is of half a column more.
  const double columns = 2 * static_cast<double>(still - divisors.begin()) + 0.5;
  return {{"rope_type", "proportional"},
          {"rope_theta", gguf.Key("rope.freq_base").PositiveOr(1e6)},
          {"partial_rotary_factor", std::min(1.0, columns / static_cast<double>(head_size))}};
}

// As NameDecoderTensors() does, for layers whose heads differ. `lines` has those of each layer's queries, and
// of its keys.
void NameGemma4Projections(Translation& gguf, const std::vector<std::array<int64_t, 2>>& lines) {
  constexpr std::string_view kParts = "qkv";
  for (int64_t part = 0; part < std::ssize(kParts); ++part) {
    const std::string own = Format("blk.#.attn_{}", kParts[part]);
    gguf.Name(Format("self_attn.{}_proj", kParts[part]), own).assemble = [=](TensorPlacement& tensors,
                                                                             const WeightSpec& spec) {
      const auto [queries, keys] = lines[tensors.layer()];
      return TakeProjection(tensors, spec, own, part == 0 ? 0 : queries + (part - 1) * keys,
                            queries + 2 * keys);
    };
  }
}

void TranslateGemma4Attention(Translation& gguf, int64_t layers) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  nlohmann::json& config = gguf.config;
  const int64_t heads = gguf.Uniform("attention.head_count", 0);
  const int64_t full_size = ReadGemma4HeadSize(gguf, "");
  const int64_t sliding_size = ReadGemma4HeadSize(gguf, "_swa");
  const std::vector<int64_t> kv_heads = gguf.PerLayer("attention.head_count_kv", layers);
  const int64_t borrowing = gguf.Key("attention.shared_kv_layers").IntOr(0, 0, layers - 1);
  config["num_attention_heads"] = heads;
  config["num_key_value_heads"] = kv_heads[0];
  config["head_dim"] = sliding_size;
  config["num_kv_shared_layers"] = borrowing;
  config["attention_bias"] = gguf.HasTensor("blk.0.attn_output.bias");
  config["rope_parameters"] = {
      {"full_attention", TranslateProportionalRope(gguf, full_size)},
      {"sliding_attention", {{"rope_theta", gguf.Key("rope.freq_base_swa").PositiveOr(1e4)}}}};

  TranslateSlidingLayers(gguf, layers, 6);
  if (config["layer_types"].back() != "full_attention")
    gguf.Key(kPattern).Refuse("but the last layer may not slide");
  std::vector<std::array<int64_t, 2>> lines;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool slides = config["layer_types"][layer] == "sliding_attention";
    const int64_t size = slides ? sliding_size : full_size;
    config["per_layer_config"][std::to_string(layer)] = {{"head_dim", size},
                                                         {"num_key_value_heads", kv_heads[layer]}};
    lines.push_back({heads * size, kv_heads[layer] * size});
    const auto has = [&](std::string_view part) {
      return gguf.HasTensor(Format("blk.{}.attn_{}.weight", layer, part));
    };
    if (layer >= layers - borrowing) {
      gguf.IgnoreTensors(Format("blk.{}.attn_[kv][._]*", layer));  // Some files have them, unused.
    } else if (!slides && has("k") && !has("v")) {
      config["attention_k_eq_v"] = true;
    }
  }
  NameDecoderTensors(gguf, 0, 0);
  NameGemma4Projections(gguf, lines);
}

void TranslateGemma4Experts(Translation& gguf) {
  TranslateExperts(gguf, "num_experts");
  nlohmann::json& config = gguf.config;
  config["enable_moe_block"] = true;
  config["top_k_experts"] = gguf.Uniform("expert_used_count", 0);
  config["moe_intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_down_exps.weight", 2);

  gguf.Name("router.proj", "blk.#.ffn_gate_inp");
  gguf.Name("router.scale", "blk.#.ffn_gate_inp.scale");
  const bool of_ollama = gguf.HasTensor("blk.0.ffn_gate_inp.per_expert_scale");
  gguf.Name("router.per_expert_scale",
            of_ollama ? "blk.#.ffn_gate_inp.per_expert_scale" : "blk.#.ffn_down_exps.scale");
  gguf.Name("pre_feedforward_layernorm_2", "blk.#.pre_ffw_norm_2");
  gguf.Name("post_feedforward_layernorm_1", "blk.#.post_ffw_norm_1");
  gguf.Name("post_feedforward_layernorm_2", "blk.#.post_ffw_norm_2");
}

void TranslateLayerEmbeddings(Translation& gguf) {
  const int64_t width = gguf.Key("embedding_length_per_layer_input").IntOr(0, 0, kLargestTable);
  gguf.config["hidden_size_per_layer_input"] = width;
  if (width == 0) return;
  gguf.config["vocab_size_per_layer_input"] = gguf.SizeOfTensor("per_layer_token_embd.weight", 0);
  gguf.Name("embed_tokens_per_layer", "per_layer_token_embd");
  gguf.Name("per_layer_model_projection", "per_layer_model_proj");
  gguf.Name("per_layer_projection_norm", "per_layer_proj_norm");
  gguf.Name("per_layer_input_gate", "blk.#.inp_gate");
  gguf.Name("per_layer_projection", "blk.#.proj");
  gguf.Name("post_per_layer_input_norm", "blk.#.post_norm");
}

}  // namespace

void TranslateGemma4(Translation& gguf) {
  const int64_t layers = TranslateTrunk(gguf, "gemma4_text").layers;
  TranslateGemma4Attention(gguf, layers);
  TranslateLayerEmbeddings(gguf);
  if (gguf.HasTensor("blk.0.ffn_gate_inp.weight")) TranslateGemma4Experts(gguf);
  gguf.IgnoreKeys({"expert_feed_forward_length"});

  // The layers that share KV caches may be twice as wide. Any other difference shows in a tensor's shape.
  const std::vector<int64_t> widths = gguf.PerLayer("feed_forward_length", layers);
  gguf.config["intermediate_size"] = widths.front();
  gguf.config["use_double_wide_mlp"] = widths.back() == 2 * widths.front();
  if (const double cap = gguf.Key("final_logit_softcapping").NumberOr(0); cap != 0)
    gguf.config["final_logit_softcapping"] = cap;

  NameGemmaNorms(gguf);
  gguf.Name("layer_scalar", "blk.#.layer_output_scale.weight");
  gguf.IgnoreTensors("model.vision_tower.*");  // In Ollama's files.
}

}  // namespace ballast
