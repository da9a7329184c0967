#include "core/families/builder.h"

#include <array>

namespace ballast {
WeightId AddWeight(Network& network, std::string name, Shape shape, WeightUse use) {
  network.weights.push_back({.name = std::move(name), .shape = std::move(shape), .use = use});
  return static_cast<WeightId>(network.weights.size() - 1);
}

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback) {
  using enum ActivationFunction;
  constexpr std::array<std::string_view, 8> kNames = {
      "silu", "swish", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu"};
  constexpr std::array kFunctions = {kSilu, kSilu, kGelu, kGeluTanh, kGeluTanh, kGeluTanh, kQuickGelu, kRelu};
  return name.present() ? kFunctions[name.OneOf(kNames)] : fallback;
}

void ReadEvenHeads(const JsonValue& heads, Network& network) {
  network.heads = network.kv_heads = heads.IntOr(12, 1, kWidestLayer);
  network.head_size = network.hidden / network.heads;
  if (network.hidden % network.heads != 0 || network.head_size > kLargestHead) {
    heads.Refuse(Format("but it must divide the hidden size {} into heads of at most {}", network.hidden,
                        kLargestHead));
  }
}

WeightId AddTable(Network& network, const std::string& module, int64_t rows) {
  return AddWeight(network, module + ".weight", {rows, network.hidden}, WeightUse::kTable);
}

LinearSpec AddLinear(Network& network, const std::string& module, int64_t inputs, int64_t outputs, bool bias,
                     bool input_major) {
  const Shape shape = input_major ? Shape{inputs, outputs} : Shape{outputs, inputs};
  return {.weight = AddWeight(network, module + ".weight", shape, WeightUse::kMatrix),
          .bias = bias ? AddWeight(network, module + ".bias", {outputs}, WeightUse::kVector) : kNoWeight,
          .inputs = inputs,
          .outputs = outputs,
          .input_major = input_major};
}

NormSpec AddNorm(Network& network, const std::string& module, int64_t width, double epsilon, bool bias) {
  return {.weight = AddWeight(network, module + ".weight", {width}, WeightUse::kVector),
          .bias = bias ? AddWeight(network, module + ".bias", {width}, WeightUse::kVector) : kNoWeight,
          .width = width,
          .epsilon = static_cast<float>(epsilon),
          .centred = bias};
}

void ReadGroupedHeads(const JsonValue& config, int64_t heads, int64_t kv_heads, int64_t head_size,
                      Network& network) {
  network.heads = config["num_attention_heads"].IntOr(heads, 1, kWidestLayer / kLargestHead);
  const JsonValue shared = config["num_key_value_heads"];
  network.kv_heads =
      shared.IntOr(shared.missing() && kv_heads > 0 ? kv_heads : network.heads, 1, network.heads);
  if (network.heads % network.kv_heads != 0)
    shared.Refuse(Format("but it must divide the {} heads", network.heads));
  network.head_size =
      config["head_dim"].IntOr(head_size > 0 ? head_size : network.hidden / network.heads, 2, kLargestHead);
  if (network.head_size % 2 != 0 || network.head_size < 2 || network.head_size > kLargestHead)
    config["head_dim"].Refuse(
        Format("and heads of {} are not an even size up to {}", network.head_size, kLargestHead));
}

std::vector<bool> ReadSliding(const JsonValue& config, int64_t layers,
                              const std::function<bool(int64_t)>& usual) {
  constexpr std::array<std::string_view, 2> kTypes = {"full_attention", "sliding_attention"};
  const JsonValue types = config["layer_types"];
  const std::vector<JsonValue> items = types.present() ? types.Items() : std::vector<JsonValue>();
  if (types.present() && std::ssize(items) != layers) types.Refuse(Format("but there are {} layers", layers));
  std::vector<bool> sliding(layers);
  for (int64_t layer = 0; layer < layers; ++layer)
    sliding[layer] = items.empty() ? usual(layer) : items[layer].OneOf(kTypes) == 1;
  return sliding;
}

void AddGatedMlp(Network& network, const std::string& prefix, bool bias, BlockSpec& block) {
  block.gate = AddLinear(network, prefix + "gate_proj", network.hidden, network.inner, bias);
  block.up = AddLinear(network, prefix + "up_proj", network.hidden, network.inner, bias);
  block.down = AddLinear(network, prefix + "down_proj", network.inner, network.hidden, bias);
}

void AddScores(const JsonValue& config, Network& network, const std::string& module, bool bias) {
  constexpr int64_t kMostLabels = 1 << 16;
  const JsonValue names = config["id2label"];
  const int64_t labels =
      names.present() ? std::ssize(names.Members()) : config["num_labels"].IntOr(2, 1, kMostLabels);
  if (labels < 1 || labels > kMostLabels)
    names.Refuse(Format("but 1 to {} labels are expected", kMostLabels));
  network.classifier.scores = AddLinear(network, module, network.hidden, labels, bias);
}

void AddDecoderHead(const JsonValue& config, Network& network, bool tied) {
  if (network.generates()) {
    AddHead(network, tied);
    return;
  }
  network.ignored.emplace_back("lm_head.weight");
  network.classifier.pooling = ClassifierSpec::Pooling::kLast;
  if (config["pad_token_id"].present())
    network.classifier.skipped_id = config["pad_token_id"].Int(-1, kLargestTable);
  if (network.task == Task::kClassify) AddScores(config, network, "score", false);
}

void AddHead(Network& network, bool tied) {
  network.head = AddLinear(network, "lm_head", network.hidden, network.vocabulary, false);
  if (!tied) return;
  // A checkpoint may store either of the two.
  WeightSpec& head = network.weights[network.head.weight];
  WeightSpec& table = network.weights[network.token_table];
  head.tied_to = table.name;
  table.tied_to = head.name;
}

}  // namespace ballast
