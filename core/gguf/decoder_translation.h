#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/gguf/translation.h"

namespace ballast {

// What architectures' functions share. Each writes the fields of `config` that Llama's has.

struct DecoderSizes {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
};

// For any decoder, with attention or not: model_type, vocab_size, hidden_size, num_hidden_layers (without
// those that predict further tokens, whose tensors it ignores), max_position_embeddings, rms_norm_eps and
// tie_word_embeddings. It names embed_tokens, norm and lm_head, and leaves the heads' sizes at 0.
DecoderSizes TranslateTrunk(Translation& gguf, std::string_view model_type);

// num_attention_heads, num_key_value_heads and head_dim, which must be the same in every layer, and whether
// there are biases. It keeps a `kv_heads` that is above 0, and calls NameDecoderTensors().
DecoderSizes TranslateAttention(Translation& gguf, DecoderSizes sizes);

// Those two, and intermediate_size.
DecoderSizes TranslateDecoder(Translation& gguf, std::string_view model_type);

// The weight or the bias of the module `theirs`. If the layer lacks it, that is its lines from `first` on of
// attn_qkv, which has `all`.
StoredTensor TakeProjection(TensorPlacement& tensors, const WeightSpec& spec, const std::string& theirs,
                            int64_t first, int64_t all);
// A rule that does that.
void NameProjection(Translation& gguf, std::string ours, const std::string& theirs, int64_t first,
                    int64_t all);

// Llama's norms, attention and MLP, with q_norm and k_norm. The queries, keys and values may be in one
// attn_qkv; `query_lines` and `kv_lines` say where they part.
void NameDecoderTensors(Translation& gguf, int64_t query_lines, int64_t kv_lines);

// The norms that Gemma has on both sides of each branch.
void NameGemmaNorms(Translation& gguf);

// The converter puts the two columns that RoPE turns together side by side, in some architectures' queries
// and keys.
void PairRotatedLines(Translation& gguf, const DecoderSizes& sizes);

// A value for rope_parameters, from rope.freq_base, rope.dimension_count, rope.scaling.* and
// rope_freqs.weight.
nlohmann::json TranslateRope(Translation& gguf, int64_t head_size, double usual_base = 10'000,
                             std::string_view usual_scaling = "linear");

// sliding_window and layer_types. Unless the file says, the last layer of each `usual_period` sees
// everything.
void TranslateSlidingLayers(Translation& gguf, int64_t layers, int64_t usual_period);

// Granite's four multipliers.
void TranslateGraniteScales(Translation& gguf, int64_t head_size);

// num_experts_per_tok and the field `count_field`. It names the stacks experts.gate_up_proj and
// experts.down_proj, and Granite's input_linear and output_linear. The caller names the router.
void TranslateExperts(Translation& gguf, std::string_view count_field);

// Follows pooling_type, or else `usual_mode`, with modules.json and its Pooling module. Returns whether it
// pools.
bool TranslatePooling(Translation& gguf, std::string_view usual_mode = "");

}  // namespace ballast
