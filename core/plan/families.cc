#include "core/plan/families.h"

#include <array>

namespace ballast {
WeightId AddWeight(Plan& plan, std::string name, Shape shape, WeightUse use) {
  plan.weights.push_back({.name = std::move(name), .shape = std::move(shape), .use = use});
  return static_cast<WeightId>(plan.weights.size() - 1);
}

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback) {
  using enum ActivationFunction;
  constexpr std::array<std::string_view, 8> kNames = {
      "silu", "swish", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu"};
  constexpr std::array kFunctions = {kSilu, kSilu, kGelu, kGeluTanh, kGeluTanh, kGeluTanh, kQuickGelu, kRelu};
  return name.present() ? kFunctions[name.OneOf(kNames)] : fallback;
}

void ReadEvenHeads(const JsonValue& heads, Plan& plan) {
  plan.heads = plan.kv_heads = heads.IntOr(12, 1, kWidestLayer);
  plan.head_size = plan.hidden / plan.heads;
  if (plan.hidden % plan.heads != 0 || plan.head_size > kLargestHead) {
    heads.Refuse(
        Format("but it must divide the hidden size {} into heads of at most {}", plan.hidden, kLargestHead));
  }
}

WeightId AddTable(Plan& plan, const std::string& module, int64_t rows) {
  return AddWeight(plan, module + ".weight", {rows, plan.hidden}, WeightUse::kTable);
}

LinearSpec AddLinear(Plan& plan, const std::string& module, int64_t inputs, int64_t outputs, bool bias,
                     bool input_major) {
  const Shape shape = input_major ? Shape{inputs, outputs} : Shape{outputs, inputs};
  return {.weight = AddWeight(plan, module + ".weight", shape, WeightUse::kMatrix),
          .bias = bias ? AddWeight(plan, module + ".bias", {outputs}, WeightUse::kVector) : kNoWeight,
          .inputs = inputs,
          .outputs = outputs,
          .input_major = input_major};
}

NormSpec AddNorm(Plan& plan, const std::string& module, int64_t width, double epsilon, bool bias) {
  return {.weight = AddWeight(plan, module + ".weight", {width}, WeightUse::kVector),
          .bias = bias ? AddWeight(plan, module + ".bias", {width}, WeightUse::kVector) : kNoWeight,
          .width = width,
          .epsilon = static_cast<float>(epsilon),
          .centred = bias};
}

void ReadGroupedHeads(const JsonValue& config, int64_t heads, int64_t kv_heads, int64_t head_size,
                      Plan& plan) {
  plan.heads = config["num_attention_heads"].IntOr(heads, 1, kWidestLayer / kLargestHead);
  const JsonValue shared = config["num_key_value_heads"];
  plan.kv_heads = shared.IntOr(shared.missing() && kv_heads > 0 ? kv_heads : plan.heads, 1, plan.heads);
  if (plan.heads % plan.kv_heads != 0) shared.Refuse(Format("but it must divide the {} heads", plan.heads));
  plan.head_size =
      config["head_dim"].IntOr(head_size > 0 ? head_size : plan.hidden / plan.heads, 2, kLargestHead);
  if (plan.head_size % 2 != 0 || plan.head_size < 2 || plan.head_size > kLargestHead)
    config["head_dim"].Refuse(
        Format("and heads of {} are not an even size up to {}", plan.head_size, kLargestHead));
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

void AddGatedMlp(Plan& plan, const std::string& prefix, bool bias, BlockSpec& block) {
  block.gate = AddLinear(plan, prefix + "gate_proj", plan.hidden, plan.inner, bias);
  block.up = AddLinear(plan, prefix + "up_proj", plan.hidden, plan.inner, bias);
  block.down = AddLinear(plan, prefix + "down_proj", plan.inner, plan.hidden, bias);
}

void AddScores(const JsonValue& config, Plan& plan, const std::string& module, bool bias) {
  constexpr int64_t kMostLabels = 1 << 16;
  const JsonValue names = config["id2label"];
  const int64_t labels =
      names.present() ? std::ssize(names.Members()) : config["num_labels"].IntOr(2, 1, kMostLabels);
  if (labels < 1 || labels > kMostLabels)
    names.Refuse(Format("but 1 to {} labels are expected", kMostLabels));
  plan.classifier.scores = AddLinear(plan, module, plan.hidden, labels, bias);
}

void AddDecoderHead(const JsonValue& config, Plan& plan, bool tied) {
  if (plan.generates()) {
    AddHead(plan, tied);
    return;
  }
  plan.ignored.emplace_back("lm_head.weight");
  plan.classifier.pooling = ClassifierSpec::Pooling::kLast;
  if (config["pad_token_id"].present())
    plan.classifier.skipped_id = config["pad_token_id"].Int(-1, kLargestTable);
  if (plan.task == Task::kClassify) AddScores(config, plan, "score", false);
}

void AddHead(Plan& plan, bool tied) {
  plan.head = AddLinear(plan, "lm_head", plan.hidden, plan.vocabulary, false);
  if (!tied) return;
  // A checkpoint may store either of the two.
  WeightSpec& head = plan.weights[plan.head.weight];
  WeightSpec& table = plan.weights[plan.token_table];
  head.tied_to = table.name;
  table.tied_to = head.name;
}

}  // namespace ballast
