#include <string>

#include "core/gguf/hybrid_translation.h"
#include "core/gguf/placement.h"

namespace ballast {
namespace {

// ssm.inner_size over `divisor`, which is so many of `what`.
int64_t ChannelsPer(Translation& gguf, int64_t divisor, std::string_view what) {
  const int64_t channels = gguf.Size("ssm.inner_size");
  if (channels % divisor != 0)
    gguf.Key("ssm.inner_size").Refuse(Format("but it must be a multiple of the {} {}", divisor, what));
  return channels / divisor;
}

// The weights of either version's mixer, which is the module `mixer` of its layer.
void NameMambaMixer(Translation& gguf, const std::string& mixer, int64_t groups) {
  gguf.Name(mixer + ".in_proj", "blk.#.ssm_in");
  gguf.Name(mixer + ".conv1d", "blk.#.ssm_conv1d");
  gguf.Name(mixer + ".x_proj", "blk.#.ssm_x");
  gguf.Name(mixer + ".dt_proj", "blk.#.ssm_dt");
  gguf.Name(mixer + ".dt_bias", "blk.#.ssm_dt.bias");
  gguf.Name(mixer + ".A_log", "blk.#.ssm_a").prepared = true;
  gguf.Name(mixer + ".D", "blk.#.ssm_d");
  gguf.Name(mixer + ".out_proj", "blk.#.ssm_out");
  // The file has a line for each group.
  gguf.Name(mixer + ".norm", "").assemble = [groups](TensorPlacement& tensors, const WeightSpec& spec) {
    StoredTensor norm = tensors.Take("blk.#.ssm_norm.weight", {groups, spec.shape[0] / groups});
    norm.shape = spec.shape;
    return norm;
  };
}

void TranslateEitherMamba(Translation& gguf, std::string_view model_type, int64_t groups) {
  const DecoderSizes sizes = TranslateTrunk(gguf, model_type);
  gguf.IgnoreKeys({"feed_forward_length", "attention.head_count"});  // The converter writes 0.
  nlohmann::json& config = gguf.config;
  config["layer_norm_epsilon"] = config.value("rms_norm_eps", 1e-5);
  config["expand"] = ChannelsPer(gguf, sizes.hidden, "hidden values");
  config["state_size"] = gguf.Size("ssm.state_size");
  config["conv_kernel"] = gguf.Size("ssm.conv_kernel");
  config["use_bias"] = gguf.HasTensor("blk.0.ssm_in.bias");
  config["use_conv_bias"] = gguf.HasTensor("blk.0.ssm_conv1d.bias");

  gguf.Name("backbone.embeddings", "token_embd");
  gguf.Name("backbone.norm_f", "output_norm");
  gguf.Name("norm", "blk.#.attn_norm");
  NameMambaMixer(gguf, "mixer", groups);
}

// Granite has one matrix for the two that the file calls ffn_gate and ffn_up, each followed by `ending`.
StoredTensor JoinGateAndUp(TensorPlacement& tensors, const Shape& shape, std::string_view ending) {
  StoredTensor both = tensors.Interleave(Format("blk.#.ffn_gate{}.weight", ending),
                                         Format("blk.#.ffn_up{}.weight", ending), {1, shape[0], shape[1]});
  both.shape = shape;
  return both;
}

void TranslateGraniteFeedForward(Translation& gguf) {
  const bool mixture = gguf.HasTensor("blk.0.ffn_gate_inp.weight");
  gguf.config["num_local_experts"] = 0;
  if (mixture) {
    TranslateExperts(gguf, "num_local_experts");
    gguf.config["intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_down_exps.weight", 2);
    gguf.Name("router.layer", "blk.#.ffn_gate_inp");
  }
  // Without experts, the shared MLP has the names of an ordinary one.
  const std::string ending = mixture ? "_shexp" : "";
  gguf.config["shared_intermediate_size"] = gguf.SizeOfTensor(Format("blk.0.ffn_up{}.weight", ending), 0);
  gguf.IgnoreKeys({"feed_forward_length", "expert_shared_feed_forward_length"});
  gguf.Name("shared_mlp.input_linear", "").assemble = [ending](TensorPlacement& tensors,
                                                               const WeightSpec& spec) {
    return JoinGateAndUp(tensors, spec.shape, ending);
  };
  gguf.Name("shared_mlp.output_linear", "blk.#.ffn_down" + ending);
}

}  // namespace

void TranslateMamba(Translation& gguf) {
  TranslateEitherMamba(gguf, "mamba", 1);
  gguf.config["time_step_rank"] = gguf.Size("ssm.time_step_rank");
  if (const JsonValue norms = gguf.Key("ssm.dt_b_c_rms"); norms.BoolOr(false))
    norms.Refuse("as FalconMamba has, which is not supported");
}

void TranslateMamba2(Translation& gguf) {
  const int64_t groups = gguf.Size("ssm.group_count");
  const int64_t heads = gguf.Size("ssm.time_step_rank");
  TranslateEitherMamba(gguf, "mamba2", groups);
  gguf.config["n_groups"] = groups;
  gguf.config["num_heads"] = heads;
  gguf.config["head_dim"] = ChannelsPer(gguf, heads, "heads");
}

void TranslateGraniteHybrid(Translation& gguf) {
  const DecoderSizes sizes = TranslateHybrid(gguf, "granitemoehybrid");
  PairRotatedLines(gguf, sizes);
  TranslateGraniteScales(gguf, sizes.head_size);
  TranslateGraniteFeedForward(gguf);
  nlohmann::json& config = gguf.config;
  config["rope_parameters"] = TranslateRope(gguf, sizes.head_size);
  // In this architecture the key says whether there is RoPE.
  config["position_embedding_type"] = gguf.Key("rope.scaling.finetuned").BoolOr(true) ? "rope" : "nope";

  const int64_t groups = gguf.Size("ssm.group_count");
  config["mamba_n_groups"] = groups;
  config["mamba_n_heads"] = gguf.Size("ssm.time_step_rank");
  config["mamba_expand"] = ChannelsPer(gguf, sizes.hidden, "hidden values");
  config["mamba_d_state"] = gguf.Size("ssm.state_size");
  config["mamba_d_conv"] = gguf.Size("ssm.conv_kernel");
  config["mamba_proj_bias"] = AnyLayerHas(gguf, sizes, "ssm_in.bias");
  config["mamba_conv_bias"] = AnyLayerHas(gguf, sizes, "ssm_conv1d.bias");
  NameMambaMixer(gguf, "mamba", groups);
}

}  // namespace ballast
