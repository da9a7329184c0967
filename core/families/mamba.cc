#include "core/nn/mamba.h"

#include "core/base/arithmetic.h"
#include "core/families/builder.h"
#include "core/families/recurrent.h"

namespace ballast {
namespace {

void ReadMamba2Heads(const JsonValue& config, ScanSpec& scan) {
  const JsonValue heads = config["num_heads"];
  scan.head_size = config["head_dim"].IntOr(64, 1, kLargestHead);
  scan.heads = heads.IntOr(128, 1, kWidestLayer);
  if (scan.heads * scan.head_size != scan.channels)
    heads.Refuse(Format("but its heads of {} must make up the {} channels", scan.head_size, scan.channels));
  scan.groups = config["n_groups"].IntOr(8, 1, scan.heads);
  if (scan.heads % scan.groups != 0)
    config["n_groups"].Refuse(Format("but it must divide the {} heads", scan.heads));
  config["rms_norm"].RefuseUnless("true");
  ReadStepLimits(config["time_step_limit"], scan);
}

struct MambaDefaults {
  int64_t vocabulary, hidden, state_size, layers;
  bool tied;
};

// Builds what the two versions share.
class MambaBuilder {
 public:
  MambaBuilder(const JsonValue& config, Network& network, const MambaDefaults& defaults)
      : config_(config), network_(network), defaults_(defaults) {
    network.vocabulary = config["vocab_size"].IntOr(defaults.vocabulary, 1, kLargestTable);
    network.hidden = config["hidden_size"].IntOr(defaults.hidden, 1, kWidestLayer / 16);
    network.context = 1 << 20;  // Its state does not grow, but its tokens are kept.
    config["hidden_act"].RefuseUnless(R"("silu")");
    sizes.channels = conv_channels = config["expand"].IntOr(2, 1, 16) * network.hidden;
    sizes.state_size = config["state_size"].IntOr(defaults.state_size, 1, kLargestScanState);
    convolution_ = {.width = config["conv_kernel"].IntOr(4, 1, kWidestConvolution),
                    .bias = config["use_conv_bias"].BoolOr(true),
                    .silu = true};
    epsilon = config["layer_norm_epsilon"].PositiveOr(1e-5);
    network.tokenizer = {.usual_class = "GPTNeoXTokenizer"};
    network.optional_prefix = "backbone.";
    network.token_table = AddTable(network, "backbone.embeddings", network.vocabulary);
  }

  // For each layer, `add_scan(mixer, prefix)` adds the weights between the convolution and the output.
  template <typename Mixer, typename AddScan>
  void AddLayers(const AddScan& add_scan) {
    const LinearForm form{.bias = config_["use_bias"].BoolOr(false)};
    const int64_t layers = config_["num_hidden_layers"].IntOr(defaults_.layers, 1, kMostLayers);
    for (int64_t layer = 0; layer < layers; ++layer) {
      const std::string at = Format("backbone.layers.{}.mixer.", layer);
      const NormSpec norm =
          AddRmsNorm(network_, Format("backbone.layers.{}.norm", layer), network_.hidden, epsilon);
      const auto mixer = std::make_shared<Mixer>();
      mixer->input_projection = AddLinear(network_, at + "in_proj", network_.hidden,
                                          sizes.channels + conv_channels + sizes.heads, form);
      mixer->convolution = AddConvolution(network_, at + "conv1d", conv_channels, convolution_);
      mixer->whole_network_in_f32 = true;
      mixer->scan = {.layer = layer, .state_offset = mixer->convolution.state_floats(), .sizes = sizes};
      add_scan(*mixer, at);
      mixer->output_projection = AddLinear(network_, at + "out_proj", sizes.channels, network_.hidden, form);
      network_.layers.push_back({{{norm, mixer}}});
    }
    network_.final_norm = AddRmsNorm(network_, "backbone.norm_f", network_.hidden, epsilon);
    AddHead(network_, config_["tie_word_embeddings"].BoolOr(defaults_.tied));
  }

  ScanSpec sizes;
  int64_t conv_channels = 0;
  double epsilon = 0;

 private:
  const JsonValue& config_;
  Network& network_;
  const MambaDefaults defaults_;
  ConvolutionForm convolution_;
};

}  // namespace

void DescribeMamba(const JsonValue& config, Network& network) {
  MambaBuilder builder(config, network,
                       {.vocabulary = 50280, .hidden = 768, .state_size = 16, .layers = 32, .tied = true});
  const ScanSpec& sizes = builder.sizes;
  const JsonValue stated = config["time_step_rank"];
  if (stated.is_string()) stated.RefuseUnless(R"("auto")");
  const int64_t rank =
      stated.is_string() || !stated.present() ? CeilDiv(network.hidden, 16) : stated.Int(1, kWidestLayer);
  builder.AddLayers<Mamba1Mixer>([&](Mamba1Mixer& mixer, const std::string& at) {
    mixer.x_projection = AddLinear(network, at + "x_proj", sizes.channels, rank + 2 * sizes.state_size);
    mixer.dt_projection = AddLinear(network, at + "dt_proj", rank, sizes.channels, {.bias = true});
    mixer.scan.a = AddWeight(network, at + "A_log", {sizes.channels, sizes.state_size}, WeightUse::kDecay);
    mixer.scan.d = AddWeight(network, at + "D", {sizes.channels}, WeightUse::kVector);
  });
}

void DescribeMamba2(const JsonValue& config, Network& network) {
  MambaBuilder builder(config, network,
                       {.vocabulary = 32768, .hidden = 4096, .state_size = 128, .layers = 64, .tied = false});
  ScanSpec& sizes = builder.sizes;
  ReadMamba2Heads(config, sizes);
  builder.conv_channels += 2 * sizes.groups * sizes.state_size;  // B and C are convolved too.
  builder.AddLayers<Mamba2Mixer>([&](Mamba2Mixer& mixer, const std::string& at) {
    mixer.scan.dt_bias = AddWeight(network, at + "dt_bias", {sizes.heads}, WeightUse::kVector);
    mixer.norm = AddRmsNorm(network, at + "norm", sizes.channels, builder.epsilon);
    mixer.norm.groups = sizes.groups;
    mixer.norm.width /= sizes.groups;
    mixer.scan.a = AddWeight(network, at + "A_log", {sizes.heads}, WeightUse::kDecay);
    mixer.scan.d = AddWeight(network, at + "D", {sizes.heads}, WeightUse::kVector);
  });
}

}  // namespace ballast
