#include "core/families/builder.h"
#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"

namespace ballast {

// Mistral, with experts in place of each MLP.
void DescribeMixtral(const JsonValue& config, Network& network) {
  network.tokenizer = {.overrides_files = true};
  network.renamings.push_back({".block_sparse_moe.", ".mlp."});
  Decoder decoder(config, network,
                  {.inner = 14'336, .kv_heads = 8, .context = 131'072, .rope_base = 1e6, .epsilon = 1e-5});
  ExpertsSpec experts = ReadExpertCounts(AliasedField(config, "num_local_experts", "num_experts"), 8,
                                         config["num_experts_per_tok"], 2);
  experts.activation = decoder.activation();
  const auto add_mixture = [&] {
    const auto mixture = std::make_shared<Mixture>();
    mixture->router = AddRouter(network, decoder.InLayer("block_sparse_moe.gate"), experts.count);
    mixture->routed = experts;
    AddExperts(network, decoder.InLayer("block_sparse_moe.experts"), decoder.inner(), mixture->routed,
               kNumberedParts);
    return mixture;
  };
  const auto rotary = decoder.ReadRope();
  for (const int64_t window : decoder.ReadWindows(config["sliding_window"].IntOr(0, 1, kLargestTable)))
    decoder.AddLayerOf([&] { return decoder.AddAttention(rotary, window); }, add_mixture);
  decoder.Finish();
}

}  // namespace ballast
