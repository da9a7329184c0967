#include "core/families/expert_layouts.h"

#include <algorithm>

#include "core/base/format.h"
#include "core/families/builder.h"

namespace ballast {
namespace {

constexpr int64_t kMostExperts = 4096;

LinearSpec AddStack(Network& network, const std::string& name, int64_t count, int64_t inputs, int64_t outputs,
                    const LinearForm& form = {}) {
  const Shape shape = form.input_major ? Shape{count, inputs, outputs} : Shape{count, outputs, inputs};
  return {
      .weight = AddWeight(network, name, shape, WeightUse::kExperts),
      .bias = form.bias ? AddWeight(network, name + "_bias", {count, outputs}, WeightUse::kTable) : kNoWeight,
      .inputs = inputs,
      .outputs = outputs,
      .input_major = form.input_major};
}

void AddStacks(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec,
               const LinearForm& form) {
  spec.up = AddStack(network, module + ".gate_up_proj", spec.count, network.hidden, 2 * width, form);
  spec.down = AddStack(network, module + ".down_proj", spec.count, width, network.hidden, form);
}

}  // namespace

ExpertsSpec ReadExpertCounts(const JsonValue& count, int64_t usual_count, const JsonValue& chosen,
                             int64_t usual_chosen) {
  ExpertsSpec spec;
  spec.count = count.IntOr(usual_count, 1, kMostExperts);
  spec.router.chosen = chosen.IntOr(usual_chosen, 1, kMostExperts);
  if (spec.router.chosen > spec.count)
    chosen.Refuse(Format("so each token would go through {} experts, but there are only {}",
                         spec.router.chosen, spec.count));
  return spec;
}

LinearSpec AddRouter(Network& network, const std::string& module, int64_t outputs, bool bias) {
  const LinearSpec router = AddLinear(network, module, network.hidden, outputs, {.bias = bias});
  network.weights[router.weight].quantizable = false;
  return router;
}

void AddExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec,
                const ExpertParts& parts) {
  AddStacks(network, module, width, spec, {});
  network.weights[spec.up.weight].parts = {parts[0], parts[1]};
  network.weights[spec.down.weight].parts = {parts[2]};
}

void AddTransposedExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec) {
  AddStacks(network, module, width, spec, {.bias = true, .input_major = true});
  spec.interleaved = true;
}

void AddBiasedExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec) {
  AddExperts(network, module, width, spec);
  const auto add_bias = [&](std::string_view part, int64_t outputs) {
    return AddWeight(network, Format("{}.{}_bias", module, part), {spec.count, outputs}, WeightUse::kTable);
  };
  spec.gate_bias = add_bias(kNamedParts[0], width);
  spec.up.bias = add_bias(kNamedParts[1], width);
  spec.down.bias = add_bias(kNamedParts[2], network.hidden);
}

bool IsSparseQwenLayer(const JsonValue& config, int64_t layer) {
  const auto is_this = [&](const JsonValue& dense) { return dense.Int(0, kMostLayers) == layer; };
  return std::ranges::none_of(config["mlp_only_layers"].AsList(), is_this) &&
         (layer + 1) % config["decoder_sparse_step"].IntOr(1, 1, kMostLayers) == 0;
}

std::shared_ptr<Mixture> AddQwenMixture(Decoder& decoder, const ExpertsSpec& spec, int64_t width) {
  const auto mixture = std::make_shared<Mixture>();
  mixture->router = AddRouter(decoder.network(), decoder.InLayer("mlp.gate"), spec.count);
  mixture->routed = spec;
  AddExperts(decoder.network(), decoder.InLayer("mlp.experts"), width, mixture->routed);
  return mixture;
}

std::shared_ptr<Mixture> AddGraniteMixture(const JsonValue& config, Network& network,
                                           const std::string& module) {
  // IBM publishes the first of each pair, and transformers can save the second.
  for (const Renaming& renaming :
       {Renaming{".router.layer.", ".router."},
        Renaming{".block_sparse_moe.input_linear.weight", ".block_sparse_moe.experts.gate_up_proj"},
        Renaming{".block_sparse_moe.output_linear.weight", ".block_sparse_moe.experts.down_proj"}}) {
    if (std::ranges::count(network.renamings, renaming) == 0) network.renamings.push_back(renaming);
  }
  const auto mixture = std::make_shared<Mixture>();
  ExpertsSpec& spec = mixture->routed;
  spec = ReadExpertCounts(config["num_local_experts"], 8, config["num_experts_per_tok"], 2);
  spec.activation = ReadActivation(config["hidden_act"], ActivationFunction::kSilu);
  const int64_t width = config["intermediate_size"].IntOr(11'008, 1, kWidestLayer);
  mixture->router = AddRouter(network, module + ".router.layer", spec.count);
  spec.up = AddStack(network, module + ".input_linear.weight", spec.count, network.hidden, 2 * width);
  spec.down = AddStack(network, module + ".output_linear.weight", spec.count, width, network.hidden);
  return mixture;
}

}  // namespace ballast
