#include <array>
#include <memory>
#include <string>

#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"
#include "core/families/recurrent.h"
#include "core/nn/gated_delta.h"

namespace ballast {

// Qwen3-Next and Qwen3.5: the gated delta rule in most layers, and gated attention in the rest.

namespace {

DeltaHeads ReadDeltaHeads(const JsonValue& config) {
  constexpr int64_t kMostHeads = kWidestLayer / (4 * kLargestHead);
  const JsonValue key_heads = config["linear_num_key_heads"];
  const DeltaHeads sizes{.heads = config["linear_num_value_heads"].IntOr(32, 1, kMostHeads),
                         .key_heads = key_heads.IntOr(16, 1, kMostHeads),
                         .key_size = config["linear_key_head_dim"].IntOr(128, 1, kLargestHead),
                         .value_size = config["linear_value_head_dim"].IntOr(128, 1, kLargestHead)};
  if (sizes.heads % sizes.key_heads != 0)
    key_heads.Refuse(Format("but it must divide the {} value heads", sizes.heads));
  return sizes;
}

class QwenHybrid {
 public:
  QwenHybrid(const JsonValue& config, Network& network, DecoderDefaults defaults)
      : decoder(config, network, WithCommon(defaults)),
        config_(config),
        network_(network),
        sizes_(ReadDeltaHeads(config)) {
    config["hidden_act"].RefuseUnless(R"("silu")");
    config["attn_output_gate"].RefuseUnless("true");
    if (const JsonValue gate = config["output_gate_type"]; gate.present())
      gate.OneOf(std::array<std::string_view, 2>{"silu", "swish"});
    decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(false);
    decoder.normalizes_queries_and_keys = true;
    decoder.gates_attention = true;
    decoder.norm_use = WeightUse::kAboveOne;
    network.ignored.emplace_back("mtp.*");  // It predicts several tokens at once.
  }

  void AddLayers(const Decoder::BranchAdder& add_delta_mixer, const Decoder::BranchAdder& add_feed_forward) {
    const auto rotary = decoder.ReadRope();
    const Decoder::BranchAdder add_attention = [&] { return decoder.AddAttention(rotary, 0); };
    const auto usual = [&](int64_t layer) {
      return (layer + 1) % config_["full_attention_interval"].IntOr(4, 1, kLargestTable) == 0;
    };
    for (const bool attends : ReadAttentionLayers(config_["layer_types"], decoder.layers(), usual))
      decoder.AddLayerOf(attends ? add_attention : add_delta_mixer, add_feed_forward);
    decoder.Finish();
  }

  std::shared_ptr<const Branch> AddSeparateMixer() {
    auto mixer = std::make_shared<SeparateDeltaMixer>();
    mixer->qkv_projection = AddInput("in_proj_qkv", convolved());
    mixer->gate_projection = AddInput("in_proj_z", sizes_.value_width());
    mixer->strength_projection = AddExactInput("in_proj_b", sizes_.heads);
    mixer->dt_projection = AddExactInput("in_proj_a", sizes_.heads);
    AddRule(*mixer);
    return mixer;
  }

  std::shared_ptr<const Branch> AddGroupedMixer() {
    auto mixer = std::make_shared<GroupedDeltaMixer>();
    // The field is Ballast's own, and says that the weights are parted as GGUF has them.
    if (config_["separate_linear_gate"].BoolOr(false)) {
      mixer->wide_projection = AddInput("in_proj_qkv", convolved());
      mixer->gate_projection = AddInput("in_proj_z", sizes_.value_width());
    } else {
      mixer->wide_projection = AddInput("in_proj_qkvz", convolved() + sizes_.value_width());
    }
    mixer->narrow_projection = AddExactInput("in_proj_ba", 2 * sizes_.heads);
    AddRule(*mixer);
    return mixer;
  }

  std::shared_ptr<Mixture> AddMixture(const ExpertsSpec& counts) {
    std::shared_ptr<Mixture> mixture =
        AddQwenMixture(decoder, counts, config_["moe_intermediate_size"].IntOr(512, 1, kWidestLayer));
    mixture->shared_gate = AddRouter(network_, decoder.InLayer("mlp.shared_expert_gate"), 1);
    mixture->shared = decoder.AddMlp(config_["shared_expert_intermediate_size"].IntOr(512, 1, kWidestLayer),
                                     {.module = "mlp.shared_expert"});
    return mixture;
  }

  Decoder decoder;

 private:
  static DecoderDefaults WithCommon(DecoderDefaults defaults) {
    defaults.heads = 16;
    defaults.head_size = 256;
    defaults.context = 32'768;
    defaults.rotated_share = 0.25;
    return defaults;
  }

  int64_t convolved() const { return 2 * sizes_.key_width() + sizes_.value_width(); }
  std::string InMixer(std::string_view name) const { return decoder.InLayer(Format("linear_attn.{}", name)); }

  LinearSpec AddInput(std::string_view name, int64_t outputs) {
    return AddLinear(network_, InMixer(name), network_.hidden, outputs);
  }

  // It is never quantized: it is small, and an error in a rate of decay grows with every token.
  LinearSpec AddExactInput(std::string_view name, int64_t outputs) {
    const LinearSpec linear = AddInput(name, outputs);
    network_.weights[linear.weight].quantizable = false;
    return linear;
  }

  // Adds all that follows the input's projections.
  void AddRule(GatedDeltaMixer& mixer) {
    const int64_t width = config_["linear_conv_kernel_dim"].IntOr(4, 1, kWidestConvolution);
    mixer.convolution =
        AddConvolution(network_, InMixer("conv1d"), convolved(), {.width = width, .silu = true});
    mixer.rule = {.layer = mixer.convolution.layer,
                  .state_offset = mixer.convolution.state_floats(),
                  .sizes = sizes_,
                  .dt_bias = AddWeight(network_, InMixer("dt_bias"), {sizes_.heads}, WeightUse::kVector),
                  .a = AddWeight(network_, InMixer("A_log"), {sizes_.heads}, WeightUse::kDecay)};
    // Unlike the family's other norms, this one multiplies by its weight as that is stored.
    mixer.norm =
        AddRmsNorm(network_, InMixer("norm"), sizes_.value_size, config_["rms_norm_eps"].PositiveOr(1e-6));
    mixer.output_projection = AddLinear(network_, InMixer("out_proj"), sizes_.value_width(), network_.hidden);
  }

  const JsonValue config_;
  Network& network_;
  const DeltaHeads sizes_;
};

}  // namespace

void DescribeQwen3Next(const JsonValue& config, Network& network) {
  QwenHybrid qwen(config, network,
                  {.vocabulary = 151'936, .hidden = 2048, .inner = 5632, .layers = 48, .kv_heads = 2});
  network.tokenizer = {.usual_class = "Qwen2Tokenizer"};
  const bool has_experts = config["num_experts"].IntOr(512, 0, kLargestTable) > 0;
  const auto add_feed_forward = [&]() -> std::shared_ptr<const Branch> {
    if (!has_experts || !IsSparseQwenLayer(config, std::ssize(network.layers))) return qwen.decoder.AddMlp();
    ExpertsSpec counts = ReadExpertCounts(config["num_experts"], 512, config["num_experts_per_tok"], 10);
    counts.router.renormalizes = config["norm_topk_prob"].BoolOr(true);
    return qwen.AddMixture(counts);
  };
  qwen.AddLayers([&] { return qwen.AddGroupedMixer(); }, add_feed_forward);
}

void DescribeQwen35Text(const JsonValue& config, Network& network) {
  QwenHybrid qwen(config, network, {.vocabulary = 248'320, .inner = 12'288, .kv_heads = 4});
  network.tokenizer = {.usual_class = "Qwen3_5Tokenizer"};
  qwen.AddLayers([&] { return qwen.AddSeparateMixer(); }, [&] { return qwen.decoder.AddMlp(); });
}

void DescribeQwen35MoeText(const JsonValue& config, Network& network) {
  QwenHybrid qwen(config, network, {.vocabulary = 248'320, .hidden = 2048, .layers = 40, .kv_heads = 2});
  const ExpertsSpec counts = ReadExpertCounts(config["num_experts"], 256, config["num_experts_per_tok"], 8);
  qwen.AddLayers([&] { return qwen.AddSeparateMixer(); }, [&] { return qwen.AddMixture(counts); });
}

void DescribeQwen35(const JsonValue& config, Network& network) {
  DescribeTextModel(config, network, DescribeQwen35Text);
}

void DescribeQwen35Moe(const JsonValue& config, Network& network) {
  DescribeTextModel(config, network, DescribeQwen35MoeText);
  network.tokenizer = {.usual_class = "Qwen3_5Tokenizer"};
}

}  // namespace ballast
