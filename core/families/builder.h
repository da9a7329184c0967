#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/base/format.h"
#include "core/nn/network.h"

namespace ballast {

// Each fills in a network from config.json, with transformers' defaults for what that leaves out.
void DescribeLlama(const JsonValue& config, Network& network);
void DescribeGpt2(const JsonValue& config, Network& network);
void DescribeBert(const JsonValue& config, Network& network);

void DescribeDistilBert(const JsonValue& config, Network& network);
void DescribeModernBert(const JsonValue& config, Network& network);
void DescribeGemma3(const JsonValue& config, Network& network);
void DescribeMamba(const JsonValue& config, Network& network);
// From one set of RoPE's parameters, which may be empty, and has `base` unless it says. It may lengthen the
// context.
RotarySpec DescribeRotary(const JsonValue& config, const JsonValue& rope, double base, Network& network);

// What the descriptions share.

inline constexpr int64_t kWidestLayer = 1 << 20;  // So that a row of a matrix always fits in a slice.
inline constexpr int64_t kLargestTable = 1 << 24;
inline constexpr int64_t kMostLayers = 512;
inline constexpr int64_t kLargestHead = 512;

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback);

// Sets the heads of a model whose heads divide `network.hidden` among them.
void ReadEvenHeads(const JsonValue& heads, Network& network);

// Those of one whose queries share keys. The numbers are its defaults, with 0 for what follows from the
// others.
void ReadGroupedHeads(const JsonValue& config, int64_t heads, int64_t kv_heads, int64_t head_size,
                      Network& network);
// For each layer, whether it has a window: as `layer_types` says, or else as `usual` does.
std::vector<bool> ReadSliding(const JsonValue& config, int64_t layers,
                              const std::function<bool(int64_t)>& usual);

WeightId AddWeight(Network& network, std::string name, Shape shape, WeightUse use);
WeightId AddTable(Network& network, const std::string& module, int64_t rows);
LinearSpec AddLinear(Network& network, const std::string& module, int64_t inputs, int64_t outputs, bool bias,
                     bool input_major = false);
NormSpec AddNorm(Network& network, const std::string& module, int64_t width, double epsilon, bool bias);
void AddGatedMlp(Network& network, const std::string& prefix, bool bias, BlockSpec& block);
void AddHead(Network& network, bool tied);
// A classifier's last layer.
void AddScores(const JsonValue& config, Network& network, const std::string& module, bool bias);
// What follows a decoder's last norm, for its task.
void AddDecoderHead(const JsonValue& config, Network& network, bool tied);

}  // namespace ballast
