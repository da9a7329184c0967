#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/format.h"
#include "core/formats/json_value.h"
#include "core/nn/mlp.h"
#include "core/nn/network.h"
#include "core/nn/self_attention.h"

namespace ballast {

// What families build their networks with. Add weights in the order of use, since they are read ahead in the
// order of adding.

// Each family's function fills in a network from config.json, with transformers' defaults for what that
// leaves out. The network's model_type and task are set already.
#define FAMILY(model_type, describe, ...) void describe(const JsonValue& config, Network& network);
#include "core/families/table.inc"
#undef FAMILY

inline constexpr int64_t kWidestLayer = 1 << 20;  // So that a row of a matrix always fits in a slice.
inline constexpr int64_t kLargestTable = 1 << 24;
inline constexpr int64_t kMostLayers = 512;
inline constexpr int64_t kLargestHead = 512;

// Reading a configuration.

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback);
// The heads of a model that divides `hidden` among them, with the usual scale.
AttentionSpec ReadEvenHeads(const JsonValue& heads, int64_t hidden);
// For each layer, whether it has a window: as `layer_types` says, or else as `usual` does.
std::vector<bool> ReadSliding(const JsonValue& config, int64_t layers,
                              const std::function<bool(int64_t)>& usual);
// A field that has a name of its family's own, and that transformers also takes by the `common` one.
JsonValue AliasedField(const JsonValue& config, std::string_view own, std::string_view common);
// From one set of RoPE's parameters, which may be empty, and has `base` unless it says. It may lengthen the
// network's context. Only a family that has a `rotated_share` follows partial_rotary_factor, with that
// default.
std::shared_ptr<const RotarySpec> ReadRotary(const JsonValue& config, const JsonValue& rope, double base,
                                             int64_t head_size, Network& network,
                                             std::optional<double> rotated_share = std::nullopt);
// The same, before the scaling that the parameters' type calls for.
RotarySpec ReadUnscaledRotary(const JsonValue& config, const JsonValue& rope, double base, int64_t head_size,
                              std::optional<double> rotated_share);
// Each frequency divided by its own item of the list `factors`.
std::vector<float> SlowedBy(const JsonValue& factors, std::vector<float> frequencies);
// The field of those parameters that names their type.
JsonValue RopeType(const JsonValue& rope);

struct MultimodalDefaults {
  bool tied = false;
};
// Builds the text model of a multimodal checkpoint, by calling `describe` on its text_config. The rest of the
// checkpoint is passed over. The head is tied as the outer configuration says. If that is silent, it is tied
// if either the text model or `defaults` says so.
void DescribeTextModel(const JsonValue& config, Network& network,
                       void (*describe)(const JsonValue&, Network&), const MultimodalDefaults& defaults = {});

// Adding weights.

WeightId AddWeight(Network& network, std::string name, Shape shape, WeightUse use);
WeightId AddTable(Network& network, const std::string& module, int64_t rows);

struct LinearForm {
  bool bias = false;
  bool input_major = false;
};
LinearSpec AddLinear(Network& network, const std::string& module, int64_t inputs, int64_t outputs,
                     const LinearForm& form = {});

NormSpec AddRmsNorm(Network& network, const std::string& module, int64_t width, double epsilon);
NormSpec AddLayerNorm(Network& network, const std::string& module, double epsilon, bool bias = true);

// T5's bias of attention's scores, as MPNet has it: 32 buckets, of a table that has `rows` for each head.
std::shared_ptr<const RelativeBias> AddRelativeBias(Network& network, const std::string& module, int64_t rows,
                                                    int64_t heads);
inline constexpr int64_t kBiasBuckets = 32;

// A generator's, which may be `tied` to the token table.
void AddHead(Network& network, bool tied);
void SetHeadTied(Network& network, bool tied);
// A classifier's last product.
void AddScores(const JsonValue& config, Network& network, const std::string& module, const LinearForm& form);

// Attention for the layer that is added next, with no weights yet.
std::shared_ptr<SelfAttention> NextAttention(const Network& network, const AttentionSpec& spec);

}  // namespace ballast
