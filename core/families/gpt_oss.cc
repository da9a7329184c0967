#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"

namespace ballast {

// Every second layer slides, attention has sinks, and each layer is a mixture whose experts have a clamped
// SwiGLU.
void DescribeGptOss(const JsonValue& config, Network& network) {
  constexpr float kLimit = 7;
  config["swiglu_limit"].RefuseUnless("7");  // transformers uses that whatever this says.
  Decoder decoder(config, network,
                  {.vocabulary = 201'088,
                   .hidden = 2880,
                   .inner = 2880,
                   .layers = 36,
                   .heads = 64,
                   .kv_heads = 8,
                   .head_size = 64,
                   .context = 131'072,
                   .rope_base = 150'000,
                   .epsilon = 1e-5,
                   .rope = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                               "original_max_position_embeddings": 4096})"});
  decoder.qkv_bias = decoder.output_bias = config["attention_bias"].BoolOr(true);
  ExpertsSpec experts = ReadExpertCounts(AliasedField(config, "num_local_experts", "num_experts"), 128,
                                         config["num_experts_per_tok"], 4);
  experts.clamp = kLimit;
  // No published configuration has this field. One that is made from a GGUF file does.
  const bool apart = config["gate_and_up_apart"].BoolOr(false);
  const auto add_experts = apart ? AddBiasedExperts : AddTransposedExperts;
  const auto add_mixture = [&] {
    auto mixture = std::make_shared<Mixture>();
    mixture->router = AddRouter(network, decoder.InLayer("mlp.router"), experts.count, /*bias=*/true);
    mixture->routed = experts;
    add_experts(network, decoder.InLayer("mlp.experts"), decoder.inner(), mixture->routed);
    return mixture;
  };

  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(config["sliding_window"].IntOr(128, 1, kLargestTable),
                                                  [](int64_t layer) { return layer % 2 == 0; })) {
    const auto add_attention = [&] {
      auto attention = decoder.AddAttention(rotary, window);
      attention->spec.sinks =
          AddWeight(network, decoder.InLayer("self_attn.sinks"), {attention->spec.heads}, WeightUse::kVector);
      return attention;
    };
    decoder.AddLayerOf(add_attention, add_mixture);
  }
  decoder.Finish();
}

}  // namespace ballast
