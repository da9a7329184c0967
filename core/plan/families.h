#pragma once

#include <cstdint>
#include <string>

#include "core/base/format.h"
#include "core/plan/plan.h"

namespace ballast {

// Each fills in a plan from config.json, with transformers' defaults for what that leaves out.
void DescribeLlama(const JsonValue& config, Plan& plan);
void DescribeGpt2(const JsonValue& config, Plan& plan);
void DescribeBert(const JsonValue& config, Plan& plan);

void DescribeMamba(const JsonValue& config, Plan& plan);
RotarySpec DescribeRotary(const JsonValue& config, int64_t head_size, int64_t& context);

// What the descriptions share.

inline constexpr int64_t kWidestLayer = 1 << 20;  // So that a row of a matrix always fits in a slice.
inline constexpr int64_t kLargestTable = 1 << 24;
inline constexpr int64_t kMostLayers = 512;
inline constexpr int64_t kLargestHead = 512;

ActivationFunction ReadActivation(const JsonValue& name, ActivationFunction fallback);

// Sets the heads of a model whose heads divide `plan.hidden` among them.
void ReadEvenHeads(const JsonValue& heads, Plan& plan);

WeightId AddWeight(Plan& plan, std::string name, Shape shape, WeightUse use);
WeightId AddTable(Plan& plan, const std::string& module, int64_t rows);
LinearSpec AddLinear(Plan& plan, const std::string& module, int64_t inputs, int64_t outputs, bool bias,
                     bool input_major = false);
NormSpec AddNorm(Plan& plan, const std::string& module, int64_t width, double epsilon, bool bias);
void AddHead(Plan& plan, bool tied);

}  // namespace ballast
