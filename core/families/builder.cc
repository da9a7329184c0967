#include "core/families/builder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace ballast {

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback) {
  using enum ActivationFunction;
  constexpr std::array<std::string_view, 8> kNames = {
      "silu", "swish", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu"};
  constexpr std::array kFunctions = {kSilu, kSilu, kGelu, kGeluTanh, kGeluTanh, kGeluTanh, kQuickGelu, kRelu};
  return name.present() ? kFunctions[name.OneOf(kNames)] : fallback;
}

AttentionSpec ReadEvenHeads(const JsonValue& heads, int64_t hidden) {
  const int64_t count = heads.IntOr(12, 1, kWidestLayer);
  const int64_t size = hidden / count;
  if (hidden % count != 0 || size > kLargestHead)
    heads.Refuse(
        Format("but it must divide the hidden size {} into heads of at most {}", hidden, kLargestHead));
  return {
      .heads = count, .kv_heads = count, .head_size = size, .scale = 1 / std::sqrt(static_cast<float>(size))};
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

JsonValue AliasedField(const JsonValue& config, std::string_view own, std::string_view common) {
  return config[config[common].present() ? common : own];
}

WeightId AddWeight(Network& network, std::string name, Shape shape, WeightUse use) {
  network.weights.push_back({.name = std::move(name), .shape = std::move(shape), .use = use});
  return static_cast<WeightId>(network.weights.size() - 1);
}

WeightId AddTable(Network& network, const std::string& module, int64_t rows) {
  return AddWeight(network, module + ".weight", {rows, network.hidden}, WeightUse::kTable);
}

LinearSpec AddLinear(Network& network, const std::string& module, int64_t inputs, int64_t outputs,
                     const LinearForm& form) {
  const Shape shape = form.input_major ? Shape{inputs, outputs} : Shape{outputs, inputs};
  return {.weight = AddWeight(network, module + ".weight", shape, WeightUse::kMatrix),
          .bias = form.bias ? AddWeight(network, module + ".bias", {outputs}, WeightUse::kVector) : kNoWeight,
          .inputs = inputs,
          .outputs = outputs,
          .input_major = form.input_major};
}

NormSpec AddRmsNorm(Network& network, const std::string& module, int64_t width, double epsilon) {
  return {.weight = AddWeight(network, module + ".weight", {width}, WeightUse::kVector),
          .width = width,
          .epsilon = static_cast<float>(epsilon)};
}

NormSpec AddLayerNorm(Network& network, const std::string& module, double epsilon, bool bias) {
  NormSpec norm = AddRmsNorm(network, module, network.hidden, epsilon);
  norm.centred = true;
  if (bias) norm.bias = AddWeight(network, module + ".bias", {network.hidden}, WeightUse::kVector);
  return norm;
}

std::shared_ptr<const RelativeBias> AddRelativeBias(Network& network, const std::string& module, int64_t rows,
                                                    int64_t heads) {
  // Each direction has half of the buckets: one for each distance under 8, and then two for each doubling.
  constexpr int kExact = 8;
  constexpr int kHalf = kBiasBuckets / 2;
  constexpr int kReach = 128;
  RelativeBias bias{.table = AddWeight(network, module + ".weight", {rows, heads}, WeightUse::kVector)};
  for (int offset = -kReach; offset <= kReach; ++offset) {
    const int distance = std::abs(offset);
    const int steps = std::bit_width(static_cast<unsigned>(distance * distance / (kExact * kExact))) - 1;
    const int bucket = distance < kExact ? distance : std::min(kExact + steps, kHalf - 1);
    bias.buckets.push_back(offset > 0 ? kHalf + bucket : bucket);
  }
  return std::make_shared<const RelativeBias>(std::move(bias));
}

void AddHead(Network& network, bool tied) {
  network.head = AddLinear(network, "lm_head", network.hidden, network.vocabulary);
  SetHeadTied(network, tied);
}

void SetHeadTied(Network& network, bool tied) {
  // A checkpoint may store either of the two.
  WeightSpec& head = network.weights[network.head.weight];
  WeightSpec& table = network.weights[network.token_table];
  head.tied_to = tied ? table.name : "";
  table.tied_to = tied ? head.name : "";
}

void AddScores(const JsonValue& config, Network& network, const std::string& module, const LinearForm& form) {
  constexpr int64_t kMostLabels = 1 << 16;
  const JsonValue names = config["id2label"];
  const int64_t labels =
      names.present() ? std::ssize(names.Members()) : config["num_labels"].IntOr(2, 1, kMostLabels);
  if (labels < 1 || labels > kMostLabels)
    names.Refuse(Format("but 1 to {} labels are expected", kMostLabels));
  network.classifier.scores = AddLinear(network, module, network.hidden, labels, form);
}

std::shared_ptr<SelfAttention> NextAttention(const Network& network, const AttentionSpec& spec) {
  auto attention = std::make_shared<SelfAttention>();
  attention->spec = spec;
  attention->spec.layer = std::ssize(network.layers);
  attention->spec.causal = network.causal;
  return attention;
}

}  // namespace ballast
