#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/families/builder.h"

namespace ballast {

// What transformers assumes of a family where its config.json is silent. These are Llama's.
struct DecoderDefaults {
  int64_t vocabulary = 32'000;
  int64_t hidden = 4096;
  std::optional<int64_t> inner;  // If unset, it must be given.
  int64_t layers = 32;
  int64_t heads = 32;
  std::optional<int64_t> kv_heads;   // If unset, as many as there are heads.
  std::optional<int64_t> head_size;  // If unset, the heads divide the hidden size.
  int64_t context = 2048;
  double rope_base = 10'000;
  bool tied = false;
  int64_t pad_id = -1;
  double epsilon = 1e-6;
  std::optional<double> rotated_share;  // Of each head. If unset, the family has no partial_rotary_factor.
  std::string_view rope = "{}";         // RoPE's parameters, as JSON.
};

// What an MLP's matrices are called within its layer. Without a `gate`, that is the first half of `up`.
struct MlpNames {
  std::string_view module = "mlp";
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
};

// Builds the decoders that descend from Llama: RMS norms, grouped-query attention and a gated MLP, under
// Llama's names. A family constructs it, changes the settings that it differs in, adds its layers, and
// finishes.
class Decoder {
 public:
  // Reads the sizes, and adds the token table.
  Decoder(const JsonValue& config, Network& network, const DecoderDefaults& defaults);

  const JsonValue& config() const { return config_; }
  Network& network() const { return network_; }
  int64_t layers() const { return layers_; }
  int64_t inner() const;  // intermediate_size
  // RoPE, for a family that has one set of parameters for it, and those parameters.
  std::shared_ptr<const RotarySpec> ReadRope();
  JsonValue RopeParameters() const;
  ActivationFunction activation() const {
    return ReadActivation(config_[activation_field], default_activation);
  }
  // Each layer's window, or 0: `window` for those that `layer_types` says slide. Without that field all
  // slide, or those that `usual` says. With a `window` of 0, it refuses a layer that is said to slide.
  std::vector<int64_t> ReadWindows(int64_t window, const std::function<bool(int64_t)>& usual = {}) const;

  // Adds a layer as Llama has it. Without a `rotary` it has no RoPE.
  void AddLayer(std::shared_ptr<const RotarySpec> rotary, int64_t window);
  // The same, around any two branches. Each function is called when its weights' turn comes.
  using BranchAdder = std::function<std::shared_ptr<const Branch>()>;
  void AddLayerOf(const BranchAdder& add_mixer, const BranchAdder& add_feed_forward);

  // The parts of the next layer, for a family that arranges them in another way. `name` is within that layer.
  std::string InLayer(std::string_view name) const;
  NormSpec AddNorm(std::string_view name);
  NormSpec AddNormOf(const std::string& module, int64_t width);  // By its whole name.
  std::shared_ptr<SelfAttention> AddAttention(std::shared_ptr<const RotarySpec> rotary, int64_t window);
  std::shared_ptr<Mlp> AddMlp() { return AddMlp(inner()); }
  std::shared_ptr<Mlp> AddMlp(int64_t width, const MlpNames& names = {});

  // Adds the last norm, and the head that the network's task needs.
  void Finish();

  // The settings.
  AttentionSpec attention;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool normalizes_queries_and_keys = false;
  bool gates_attention = false;  // As SelfAttention::gated says.
  std::string_view epsilon_field = "rms_norm_eps";
  WeightUse norm_use = WeightUse::kVector;
  std::string_view activation_field = "hidden_act";
  ActivationFunction default_activation = ActivationFunction::kSilu;
  float residual_scale = 1;
  // The names that some families have changed.
  std::string_view mixer_norm_name = "input_layernorm";
  std::string_view feed_forward_norm_name = "post_attention_layernorm";
  std::string_view query_norm_name = "self_attn.q_norm";
  std::string_view key_norm_name = "self_attn.k_norm";
  std::string_view attention_output_name = "self_attn.o_proj";
  std::string_view final_norm_name = "norm";

 private:
  const JsonValue config_;
  Network& network_;
  const DecoderDefaults defaults_;
  int64_t layers_ = 0;
};

}  // namespace ballast
