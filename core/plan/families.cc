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
          .epsilon = static_cast<float>(epsilon)};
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
