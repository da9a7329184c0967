#include "core/gguf/decoder_translation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "core/families/builder.h"
#include "core/formats/model_files.h"
#include "core/gguf/placement.h"

namespace ballast {
namespace {

StoredTensor AssembleGateAndUp(TensorPlacement& tensors, const WeightSpec& spec) {
  constexpr std::string_view kFused = "blk.#.ffn_gate_up_exps.weight";
  if (tensors.Has(kFused)) return tensors.Take(kFused, spec.shape);
  return tensors.Interleave("blk.#.ffn_gate_exps.weight", "blk.#.ffn_up_exps.weight", spec.shape);
}

}  // namespace

DecoderSizes TranslateTrunk(Translation& gguf, std::string_view model_type) {
  const int64_t blocks = gguf.Key("block_count").Int(1, kMostLayers);
  const DecoderSizes sizes{.layers = blocks - gguf.Key("nextn_predict_layers").IntOr(0, 0, blocks - 1),
                           .hidden = gguf.Size("embedding_length")};
  for (int64_t block = sizes.layers; block < blocks; ++block) gguf.IgnoreTensors(Format("blk.{}.*", block));

  nlohmann::json& config = gguf.config;
  config["model_type"] = model_type;
  config["vocab_size"] = gguf.SizeOfTensor("token_embd.weight", 0);
  config["hidden_size"] = sizes.hidden;
  config["num_hidden_layers"] = sizes.layers;
  config["max_position_embeddings"] = gguf.Size("context_length");
  if (const JsonValue epsilon = gguf.Key("attention.layer_norm_rms_epsilon"); epsilon.present())
    config["rms_norm_eps"] = epsilon.PositiveOr(0);
  config["tie_word_embeddings"] = !gguf.HasTensor("output.weight");
  gguf.Name("embed_tokens", "token_embd");
  gguf.Name("model.norm", "output_norm");
  gguf.Name("lm_head", "output");
  return sizes;
}

DecoderSizes TranslateDecoder(Translation& gguf, std::string_view model_type) {
  const DecoderSizes sizes = TranslateAttention(gguf, TranslateTrunk(gguf, model_type));
  if (const int64_t inner = gguf.Uniform("feed_forward_length", 0); inner > 0)
    gguf.config["intermediate_size"] = inner;
  return sizes;
}

DecoderSizes TranslateAttention(Translation& gguf, DecoderSizes sizes) {
  sizes.heads = gguf.Uniform("attention.head_count", 0);
  if (sizes.heads == 0) gguf.Key("attention.head_count").Refuse(JsonValue::Expecting("a number above 0"));
  if (sizes.kv_heads == 0) sizes.kv_heads = gguf.Uniform("attention.head_count_kv", sizes.heads);
  sizes.head_size = gguf.Key("attention.key_length").IntOr(sizes.hidden / sizes.heads, 1, kLargestHead);
  for (const std::string_view key :
       {"attention.value_length", "attention.head_dim"})  // The second is Ollama's.
    gguf.Key(key).RefuseUnless(std::to_string(sizes.head_size));
  // The converter copies this from a field of config.json that no decoder with RMS norms reads.
  gguf.IgnoreKeys({"attention.layer_norm_epsilon"});

  nlohmann::json& config = gguf.config;
  config["num_attention_heads"] = sizes.heads;
  config["num_key_value_heads"] = sizes.kv_heads;
  config["head_dim"] = sizes.head_size;
  config["attention_bias"] = gguf.HasTensor("blk.0.attn_q.bias") || gguf.HasTensor("blk.0.attn_qkv.bias");
  config["mlp_bias"] = gguf.HasTensor("blk.0.ffn_up.bias");
  NameDecoderTensors(gguf, sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size);
  return sizes;
}

StoredTensor TakeProjection(TensorPlacement& tensors, const WeightSpec& spec, const std::string& theirs,
                            int64_t first, int64_t all) {
  const std::string suffix = spec.name.substr(spec.name.rfind('.'));
  const std::string fused = "blk.#.attn_qkv" + suffix;
  if (tensors.Has(theirs + suffix) || !tensors.Has(fused) || first + spec.shape[0] > all)
    return tensors.Take(theirs + suffix, spec.shape);
  Shape whole = spec.shape;
  whole[0] = all;
  return TensorPlacement::Lines(tensors.Take(fused, whole), first, spec.shape[0]);
}

void NameProjection(Translation& gguf, std::string ours, const std::string& theirs, int64_t first,
                    int64_t all) {
  gguf.Name(std::move(ours), theirs).assemble = [=](TensorPlacement& tensors, const WeightSpec& spec) {
    return TakeProjection(tensors, spec, theirs, first, all);
  };
}

void NameDecoderTensors(Translation& gguf, int64_t query_lines, int64_t kv_lines) {
  const int64_t all = query_lines + 2 * kv_lines;
  gguf.Name("input_layernorm", "blk.#.attn_norm");
  NameProjection(gguf, "self_attn.q_proj", "blk.#.attn_q", 0, all);
  NameProjection(gguf, "self_attn.k_proj", "blk.#.attn_k", query_lines, all);
  NameProjection(gguf, "self_attn.v_proj", "blk.#.attn_v", query_lines + kv_lines, all);
  gguf.Name("self_attn.q_norm", "blk.#.attn_q_norm");
  gguf.Name("self_attn.k_norm", "blk.#.attn_k_norm");
  gguf.Name("self_attn.o_proj", "blk.#.attn_output");
  gguf.Name("post_attention_layernorm", "blk.#.ffn_norm");
  gguf.Name("mlp.gate_proj", "blk.#.ffn_gate");
  gguf.Name("mlp.up_proj", "blk.#.ffn_up");
  gguf.Name("mlp.down_proj", "blk.#.ffn_down");
}

void NameGemmaNorms(Translation& gguf) {
  gguf.Name("post_attention_layernorm", "blk.#.post_attention_norm");
  gguf.Name("pre_feedforward_layernorm", "blk.#.ffn_norm");
  gguf.Name("post_feedforward_layernorm", "blk.#.post_ffw_norm");
}

void PairRotatedLines(Translation& gguf, const DecoderSizes& sizes) {
  for (TensorRule& rule : gguf.rules) {
    const bool of_queries = rule.ours == "self_attn.q_proj";
    if (of_queries || rule.ours == "self_attn.k_proj")
      rule.lines = {
          .groups = of_queries ? sizes.heads : sizes.kv_heads, .major = 2, .minor = sizes.head_size / 2};
  }
}

void TranslateSlidingLayers(Translation& gguf, int64_t layers, int64_t usual_period) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int64_t window = gguf.Key("attention.sliding_window").IntOr(0, 0, kLargestTable);
  if (window > 0) gguf.config["sliding_window"] = window;
  const bool listed = gguf.Key(kPattern).is_array();
  const std::vector<int64_t> marks = listed ? gguf.PerLayer(kPattern, layers) : std::vector<int64_t>();
  const int64_t period = listed ? 0 : gguf.Key(kPattern).IntOr(usual_period, 0, kLargestTable);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool slides = listed ? marks[layer] != 0 : period == 0 || (layer + 1) % period != 0;
    gguf.config["layer_types"].push_back(slides && window > 0 ? "sliding_attention" : "full_attention");
  }
}

void TranslateGraniteScales(Translation& gguf, int64_t head_size) {
  nlohmann::json& config = gguf.config;
  config["attention_multiplier"] =
      gguf.Key("attention.scale").PositiveOr(1 / std::sqrt(static_cast<double>(head_size)));
  config["embedding_multiplier"] = gguf.Key("embedding_scale").PositiveOr(1);
  config["residual_multiplier"] = gguf.Key("residual_scale").PositiveOr(1);
  config["logits_scaling"] = gguf.Key("logit_scale").PositiveOr(1);
}

void TranslateExperts(Translation& gguf, std::string_view count_field) {
  gguf.config[count_field] = gguf.Size("expert_count");
  gguf.config["num_experts_per_tok"] = gguf.Uniform("expert_used_count", 0);
  for (const char* ours : {"experts.gate_up_proj", "input_linear.weight"})
    gguf.Name(ours, "").assemble = AssembleGateAndUp;
  for (const char* ours : {"experts.down_proj", "output_linear.weight"})
    gguf.Name(ours, "blk.#.ffn_down_exps.weight");
}

bool TranslatePooling(Translation& gguf, std::string_view usual_mode) {
  constexpr auto kModes = std::to_array<std::string_view>({"", "mean", "cls", "lasttoken"});
  const JsonValue type = gguf.Key("pooling_type");
  const int64_t number = type.IntOr(0, 0, kLargestTable);
  if (number >= std::ssize(kModes))
    type.Refuse("as a reranker has, which is not supported in this architecture; serve its safetensors");
  // A GGUF file does not usually say this. llama.cpp's server and Ollama both give vectors of unit length.
  const bool normalizes = gguf.Key("normalize_embeddings").BoolOr(true);
  const std::string_view mode = number == 0 ? usual_mode : kModes[number];
  if (mode.empty()) return false;

  nlohmann::json& modules = gguf.parts[std::string(kModulesFile)];
  const auto add = [&](std::string_view kind, std::string_view path) {
    modules.push_back({{"type", Format("sentence_transformers.models.{}", kind)}, {"path", path}});
  };
  add("Transformer", "");
  add("Pooling", Path(kUsualPoolingFile).parent_path().native());
  if (normalizes) add("Normalize", "");
  gguf.parts[std::string(kUsualPoolingFile)] = {{"pooling_mode", mode}};
  return true;
}

}  // namespace ballast
