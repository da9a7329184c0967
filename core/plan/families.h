#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/base/format.h"
#include "core/plan/plan.h"

namespace ballast {

// Each fills in a plan from config.json, with transformers' defaults for what that leaves out.
void DescribeLlama(const JsonValue& config, Plan& plan);
void DescribeGpt2(const JsonValue& config, Plan& plan);
void DescribeBert(const JsonValue& config, Plan& plan);

void DescribeDistilBert(const JsonValue& config, Plan& plan);
void DescribeModernBert(const JsonValue& config, Plan& plan);
void DescribeGemma3(const JsonValue& config, Plan& plan);
void DescribeMamba(const JsonValue& config, Plan& plan);
// From one set of RoPE's parameters, which may be empty, and has `base` unless it says. It may lengthen the
// context.
RotarySpec DescribeRotary(const JsonValue& config, const JsonValue& rope, double base, Plan& plan);

// What the descriptions share.

inline constexpr int64_t kWidestLayer = 1 << 20;  // So that a row of a matrix always fits in a slice.
inline constexpr int64_t kLargestTable = 1 << 24;
inline constexpr int64_t kMostLayers = 512;
inline constexpr int64_t kLargestHead = 512;

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback);

// Sets the heads of a model whose heads divide `plan.hidden` among them.
void ReadEvenHeads(const JsonValue& heads, Plan& plan);

// Those of one whose queries share keys. The numbers are its defaults, with 0 for what follows from the
// others.
void ReadGroupedHeads(const JsonValue& config, int64_t heads, int64_t kv_heads, int64_t head_size,
                      Plan& plan);
// For each layer, whether it has a window: as `layer_types` says, or else as `usual` does.
std::vector<bool> ReadSliding(const JsonValue& config, int64_t layers,
                              const std::function<bool(int64_t)>& usual);

WeightId AddWeight(Plan& plan, std::string name, Shape shape, WeightUse use);
WeightId AddTable(Plan& plan, const std::string& module, int64_t rows);
LinearSpec AddLinear(Plan& plan, const std::string& module, int64_t inputs, int64_t outputs, bool bias,
                     bool input_major = false);
NormSpec AddNorm(Plan& plan, const std::string& module, int64_t width, double epsilon, bool bias);
void AddGatedMlp(Plan& plan, const std::string& prefix, bool bias, BlockSpec& block);
void AddHead(Plan& plan, bool tied);
// A classifier's last layer.
void AddScores(const JsonValue& config, Plan& plan, const std::string& module, bool bias);
// What follows a decoder's last norm, for its task.
void AddDecoderHead(const JsonValue& config, Plan& plan, bool tied);

}  // namespace ballast
