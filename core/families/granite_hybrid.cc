#include <array>
#include <memory>
#include <string>

#include "core/families/decoder.h"
#include "core/families/expert_layouts.h"
#include "core/families/granite.h"
#include "core/families/recurrent.h"
#include "core/nn/mamba.h"

namespace ballast {
namespace {

ScanSpec ReadGraniteScan(const JsonValue& config, int64_t hidden) {
  ScanSpec scan;
  const JsonValue expand = config["mamba_expand"];
  scan.channels = expand.IntOr(2, 1, 16) * hidden;
  if (scan.channels > kWidestLayer)
    expand.Refuse(Format("but there may be at most {} channels", kWidestLayer));
  scan.state_size = config["mamba_d_state"].IntOr(256, 1, kLargestScanState);

  const JsonValue heads = config["mamba_n_heads"];
  scan.heads = heads.IntOr(128, 1, kWidestLayer);
  const JsonValue size = config["mamba_d_head"];
  if (size.is_string()) size.RefuseUnless(R"("auto")");
  scan.head_size =
      size.is_string() || !size.present() ? scan.channels / scan.heads : size.Int(1, kWidestLayer);
  if (scan.heads * scan.head_size != scan.channels)
    heads.Refuse(Format("but its heads of {} must make up the {} channels", scan.head_size, scan.channels));

  const JsonValue groups = config["mamba_n_groups"];
  scan.groups = groups.IntOr(1, 1, scan.heads);
  if (scan.heads % scan.groups != 0) groups.Refuse(Format("but it must divide the {} heads", scan.heads));
  ReadStepLimits(config["time_step_limit"], scan);
  return scan;
}

std::shared_ptr<const Branch> AddGraniteMamba(Decoder& decoder) {
  const JsonValue& config = decoder.config();
  Network& network = decoder.network();
  config["hidden_act"].RefuseUnless(R"("silu")");
  const ScanSpec sizes = ReadGraniteScan(config, network.hidden);
  const int64_t convolved = sizes.channels + 2 * sizes.groups * sizes.state_size;
  const LinearForm form{.bias = config["mamba_proj_bias"].BoolOr(false)};
  const std::string at = decoder.InLayer("mamba.");

  auto mixer = std::make_shared<Mamba2Mixer>();
  mixer->input_projection =
      AddLinear(network, at + "in_proj", network.hidden, sizes.channels + convolved + sizes.heads, form);
  mixer->convolution = AddConvolution(network, at + "conv1d", convolved,
                                      {.width = config["mamba_d_conv"].IntOr(4, 1, kWidestConvolution),
                                       .bias = config["mamba_conv_bias"].BoolOr(true),
                                       .silu = true});
  mixer->scan = {.layer = mixer->convolution.layer,
                 .state_offset = mixer->convolution.state_floats(),
                 .sizes = sizes,
                 .dt_bias = AddWeight(network, at + "dt_bias", {sizes.heads}, WeightUse::kVector),
                 .a = AddWeight(network, at + "A_log", {sizes.heads}, WeightUse::kDecay),
                 .d = AddWeight(network, at + "D", {sizes.heads}, WeightUse::kVector)};
  mixer->norm = decoder.AddNormOf(at + "norm", sizes.channels);  // Over all the groups at once.
  mixer->output_projection = AddLinear(network, at + "out_proj", sizes.channels, network.hidden, form);
  return mixer;
}

// Every token goes through the shared MLP, which is all that a model without experts has.
std::shared_ptr<const Branch> AddGraniteFeedForward(Decoder& decoder) {
  const JsonValue& config = decoder.config();
  const auto add_shared = [&] {
    return decoder.AddMlp(
        config["shared_intermediate_size"].IntOr(1024, 1, kWidestLayer / 2),
        {.module = "shared_mlp", .gate = "", .up = "input_linear", .down = "output_linear"});
  };
  if (config["num_local_experts"].IntOr(8, 0, kLargestTable) == 0) return add_shared();
  std::shared_ptr<Mixture> mixture =
      AddGraniteMixture(config, decoder.network(), decoder.InLayer("block_sparse_moe"));
  mixture->shared = add_shared();
  return mixture;
}

}  // namespace

// Granite 4: Granite's multipliers, with Mamba-2 or attention in each layer.
void DescribeGraniteHybrid(const JsonValue& config, Network& network) {
  Decoder decoder(config, network, {});
  ReadGraniteSettings(config, network, decoder);
  config["mlp_bias"].RefuseUnless("false");

  const JsonValue positions = config["position_embedding_type"];
  const bool rotates =
      positions.present() && positions.OneOf(std::array<std::string_view, 2>{"rope", "nope"}) == 0;
  const std::shared_ptr<const RotarySpec> rotary = rotates ? decoder.ReadRope() : nullptr;
  const Decoder::BranchAdder add_attention = [&] { return decoder.AddAttention(rotary, 0); };
  const Decoder::BranchAdder add_mamba = [&] { return AddGraniteMamba(decoder); };
  const JsonValue types = AliasedField(config, "layer_types", "layers_block_type");
  for (const bool attends :
       ReadAttentionLayers(types, decoder.layers(), [](int64_t /*layer*/) { return false; }))
    decoder.AddLayerOf(attends ? add_attention : add_mamba, [&] { return AddGraniteFeedForward(decoder); });
  decoder.Finish();
}

}  // namespace ballast
