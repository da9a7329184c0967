#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "core/families/decoder.h"
#include "core/formats/json_value.h"
#include "core/nn/experts.h"
#include "core/nn/network.h"

namespace ballast {

// Adding a mixture's weights to a network.

// Reads how many experts a layer has, and how many each token goes through. The caller fills in the rest.
ExpertsSpec ReadExpertCounts(const JsonValue& count, int64_t usual_count, const JsonValue& chosen,
                             int64_t usual_chosen);

// A router, or the gate of a shared expert. It is never quantized: it is small, and an error there changes
// which experts are chosen.
LinearSpec AddRouter(Network& network, const std::string& module, int64_t outputs, bool bias = false);

// What each expert's gate, up and down projections are called where each is a tensor of its own.
using ExpertParts = std::array<std::string_view, 3>;
inline constexpr ExpertParts kNamedParts = {"gate_proj", "up_proj", "down_proj"};
inline constexpr ExpertParts kNumberedParts = {"w1", "w3", "w2"};

// Gives `spec` its weights, for experts of that inner `width`. A checkpoint may have them stacked, as
// `module`.gate_up_proj and `module`.down_proj, or apart, as `module`.0.gate_proj.weight and so on.
void AddExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec,
                const ExpertParts& parts = kNamedParts);

// The same for gpt-oss, whose stacks are input-major and interleaved, and have biases. The caller sets
// `spec.clamp`.
void AddTransposedExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec);
// gpt-oss's as a GGUF file has them: stacked as AddExperts() has them, with the tables
// `module`.gate_proj_bias, `module`.up_proj_bias and `module`.down_proj_bias.
void AddBiasedExperts(Network& network, const std::string& module, int64_t width, ExpertsSpec& spec);

// Whether a layer of a Qwen mixture has experts, and not an MLP.
bool IsSparseQwenLayer(const JsonValue& config, int64_t layer);
// The router and the routed experts of a Qwen model's next layer.
std::shared_ptr<Mixture> AddQwenMixture(Decoder& decoder, const ExpertsSpec& spec, int64_t width);

// The router and the routed experts of a Granite model's layer, whose block_sparse_moe is `module`.
std::shared_ptr<Mixture> AddGraniteMixture(const JsonValue& config, Network& network,
                                           const std::string& module);

}  // namespace ballast
