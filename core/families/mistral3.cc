#include <array>

#include "core/families/decoder.h"

namespace ballast {

// Mistral, with queries that grow longer each time that the position passes the trained context.
void DescribeMinistral3(const JsonValue& config, Network& network) {
  network.tokenizer = {.overrides_files = true};
  config["layer_types"].RefuseUnless("null");
  Decoder decoder(
      config, network,
      {.vocabulary = 131'072,
       .inner = 14'336,
       .layers = 34,
       .kv_heads = 8,
       .head_size = 128,
       .context = 262'144,
       .pad_id = 11,
       .epsilon = 1e-5,
       .rope = R"({"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                               "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})"});
  const int64_t stated_context = network.context;
  const auto rotary = decoder.ReadRope();
  const JsonValue rope = decoder.RopeParameters();
  const auto of_queries = std::make_shared<RotarySpec>(*rotary);
  of_queries->growth = static_cast<float>(rope["llama_4_scaling_beta"].Number());
  of_queries->trained_context =
      rope["original_max_position_embeddings"].IntOr(stated_context, 1, kLargestTable);

  for (const int64_t window : decoder.ReadWindows(config["sliding_window"].IntOr(0, 1, kLargestTable))) {
    const auto add_attention = [&] {
      auto attention = decoder.AddAttention(rotary, window);
      attention->query_rotary = of_queries;
      return attention;
    };
    decoder.AddLayerOf(add_attention, [&] { return decoder.AddMlp(); });
  }
  decoder.Finish();
}

// Mistral Small 3 has Mistral for its text model, and Ministral 3 has its own.
void DescribeMistral3(const JsonValue& config, Network& network) {
  constexpr std::array<std::string_view, 2> kTypes = {"mistral", "ministral3"};
  constexpr std::array kFunctions = {DescribeMistral, DescribeMinistral3};
  const JsonValue type = config["text_config"]["model_type"];
  DescribeTextModel(config, network, kFunctions[type.present() ? type.OneOf(kTypes) : 0], {.tied = true});
}

}  // namespace ballast
