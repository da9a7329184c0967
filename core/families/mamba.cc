#include <algorithm>
#include <limits>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/families/builder.h"

namespace ballast {
namespace {

constexpr int64_t kLargestState = 1024;

// transformers 5 writes what JSON has no number for as {"__float__": "Infinity"}.
float ReadLimit(const JsonValue& limit) {
  if (!limit.is_object()) return static_cast<float>(std::clamp(limit.Number(), -1e38, 1e38));
  limit["__float__"].RefuseUnless(R"("Infinity")");
  return std::numeric_limits<float>::infinity();
}

void ReadSecondVersion(const JsonValue& config, ScanSpec& scan) {
  const JsonValue heads = config["num_heads"];
  scan.head_size = config["head_dim"].IntOr(64, 1, kLargestHead);
  scan.heads = heads.IntOr(128, 1, kWidestLayer);
  if (scan.heads * scan.head_size != scan.channels)
    heads.Refuse(Format("but its heads of {} must make up the {} channels", scan.head_size, scan.channels));
  scan.groups = config["n_groups"].IntOr(8, 1, scan.heads);
  if (scan.heads % scan.groups != 0)
    config["n_groups"].Refuse(Format("but it must divide the {} heads", scan.heads));
  scan.conv_channels = scan.channels + 2 * scan.groups * scan.state_size;
  config["rms_norm"].RefuseUnless("true");
  if (const JsonValue limits = config["time_step_limit"]; limits.present()) {
    const std::vector<JsonValue> both = limits.Items();
    if (both.size() != 2 || ReadLimit(both[0]) > ReadLimit(both[1]))
      limits.Refuse("but a least and a most are expected");
    scan.least_step = ReadLimit(both[0]);
    scan.most_step = ReadLimit(both[1]);
  }
}

}  // namespace

void DescribeMamba(const JsonValue& config, Network& network) {
  const bool second = network.model_type == "mamba2";
  network.family = second ? Family::kMamba2 : Family::kMamba;
  network.vocabulary = config["vocab_size"].IntOr(second ? 32768 : 50280, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(second ? 4096 : 768, 1, kWidestLayer / 16);
  network.context = 1 << 20;  // Its state does not grow, but its tokens are kept.
  config["hidden_act"].RefuseUnless(R"("silu")");

  ScanSpec& scan = network.scan;
  scan.channels = scan.conv_channels = network.inner = config["expand"].IntOr(2, 1, 16) * network.hidden;
  scan.state_size = config["state_size"].IntOr(second ? 128 : 16, 1, kLargestState);
  scan.conv_width = config["conv_kernel"].IntOr(4, 1, ScanSpec::kWidestConvolution);
  if (second) ReadSecondVersion(config, scan);
  const JsonValue rank = config["time_step_rank"];
  if (rank.is_string()) rank.RefuseUnless(R"("auto")");
  const int64_t step_rank =
      rank.is_string() || !rank.present() ? CeilDiv(network.hidden, 16) : rank.Int(1, kWidestLayer);

  const double epsilon = config["layer_norm_epsilon"].PositiveOr(1e-5);
  const bool bias = config["use_bias"].BoolOr(false);
  const bool conv_bias = config["use_conv_bias"].BoolOr(true);
  const int64_t layers = config["num_hidden_layers"].IntOr(second ? 64 : 32, 1, kMostLayers);
  network.optional_prefix = "backbone.";
  network.token_table = AddTable(network, "backbone.embeddings", network.vocabulary);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string at = Format("backbone.layers.{}.mixer.", layer);
    MixerSpec& mixer = network.blocks.emplace_back().mixer;
    mixer.input_norm =
        AddNorm(network, Format("backbone.layers.{}.norm", layer), network.hidden, epsilon, false);
    mixer.input = AddLinear(network, at + "in_proj", network.hidden,
                            scan.channels + scan.conv_channels + scan.heads, bias);
    mixer.conv = AddWeight(network, at + "conv1d.weight", {scan.conv_channels, 1, scan.conv_width},
                           WeightUse::kByChannel);
    if (conv_bias)
      mixer.conv_bias = AddWeight(network, at + "conv1d.bias", {scan.conv_channels}, WeightUse::kVector);
    if (second) {
      mixer.step_bias = AddWeight(network, at + "dt_bias", {scan.heads}, WeightUse::kVector);
      mixer.output_norm = AddNorm(network, at + "norm", scan.channels, epsilon, false);
      mixer.output_norm.groups = scan.groups;
      mixer.output_norm.width /= scan.groups;
    } else {
      mixer.selection =
          AddLinear(network, at + "x_proj", scan.channels, step_rank + 2 * scan.state_size, false);
      mixer.step = AddLinear(network, at + "dt_proj", step_rank, scan.channels, true);
    }
    mixer.decay =
        AddWeight(network, at + "A_log", second ? Shape{scan.heads} : Shape{scan.channels, scan.state_size},
                  WeightUse::kDecay);
    mixer.skip = AddWeight(network, at + "D", {second ? scan.heads : scan.channels}, WeightUse::kVector);
    mixer.output = AddLinear(network, at + "out_proj", scan.channels, network.hidden, bias);
  }
  network.final_norm = AddNorm(network, "backbone.norm_f", network.hidden, epsilon, false);
  AddHead(network, config["tie_word_embeddings"].BoolOr(!second));
}

}  // namespace ballast
