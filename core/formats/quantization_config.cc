#include "core/formats/quantization_config.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/base/format.h"
#include "core/formats/json_value.h"

namespace ballast {
namespace {

constexpr int64_t kLargestGroup = 1 << 30;

void AddScheme(const QuantizationScheme& scheme, const JsonValue& from, QuantizationConfig& config) {
  constexpr size_t kMostSchemes = 64;
  if (std::ranges::count(config.schemes, scheme) > 0) return;
  if (config.schemes.size() == kMostSchemes)
    from.Refuse(Format("but at most {} different schemes are supported", kMostSchemes));
  config.schemes.push_back(scheme);
}

// Like OneOf(), in any case of letters.
size_t ReadChoice(const JsonValue& value, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, Lowercase(value.String()));
  return found == choices.end() ? value.OneOf(choices) : found - choices.begin();
}

int ReadBits(const JsonValue& bits) {
  const int64_t count = bits.Int(1, 64);
  if (count != 4 && count != 8) bits.Refuse("which is not supported; use a checkpoint of 4 or 8 bits");
  return static_cast<int>(count);
}

// -1 stands for all the inputs.
int64_t ReadGroupSize(const JsonValue& size, int64_t usual) {
  if (!size.present()) return usual;
  const int64_t inputs = size.Int(-1, kLargestGroup);
  if (inputs == 0) size.Refuse("but -1 or a number of inputs is expected");
  return std::max<int64_t>(inputs, 0);
}

void ReadBlock(const JsonValue& block, QuantizationScheme& scheme) {
  if (!block.is_array() || block.Size() != 2) block.Refuse("but a list of outputs and inputs is expected");
  scheme.group_outputs = block.At(0).Int(1, kLargestGroup);
  scheme.group_inputs = block.At(1).Int(1, kLargestGroup);
}

// What GPTQ and AWQ have in common. GPTQModel writes both, and may give some modules other settings.
void ReadGroupedSchemes(const JsonValue& settings, QuantizationScheme usual, QuantizationConfig& config) {
  const auto with = [](const JsonValue& changes, QuantizationScheme scheme) {
    changes["pack_dtype"].RefuseUnless(R"("int32")");
    changes["adapter"].RefuseUnless("null");
    changes["rotation"].RefuseUnless("null");
    if (changes["bits"].present()) scheme.bits = ReadBits(changes["bits"]);
    scheme.group_inputs = ReadGroupSize(changes["group_size"], scheme.group_inputs);
    scheme.reorders = changes["desc_act"].BoolOr(scheme.reorders);
    return scheme;
  };
  usual = with(settings, usual);
  AddScheme(usual, settings, config);
  const JsonValue overrides = settings["dynamic"];
  if (!overrides.present()) return;
  for (const auto& [pattern, changes] : overrides.Members()) {
    if (changes.is_object()) AddScheme(with(changes, usual), overrides, config);
  }
}

void ReadGptq(const JsonValue& settings, QuantizationConfig& config) {
  constexpr std::array<std::string_view, 2> kFormats = {"gptq", "gptq_v2"};
  const JsonValue format = settings[settings["checkpoint_format"].present() ? "checkpoint_format" : "format"];
  config.zeros_less_one = !format.present() || ReadChoice(format, kFormats) == 0;
  settings["is_marlin_format"].RefuseUnless("false");
  ReadGroupedSchemes(settings, {.bits = ReadBits(settings["bits"]), .group_inputs = 128}, config);
}

void ReadAwq(const JsonValue& settings, QuantizationConfig& config) {
  for (const std::string_view key : {"version", "format", "checkpoint_format"}) {
    if (settings[key].present()) ReadChoice(settings[key], std::array<std::string_view, 1>{"gemm"});
  }
  if (settings["backend"].StringOr("") == "llm-awq")
    settings["backend"].Refuse("which is not supported; use a checkpoint in AutoAWQ's GEMM form");
  settings["bits"].RefuseUnless("4");
  settings["zero_point"].RefuseUnless("true");
  ReadGroupedSchemes(settings, {.bits = 4, .group_inputs = 128}, config);
}

QuantizationScheme ReadCompressedWeights(const JsonValue& weights) {
  constexpr std::array<std::string_view, 2> kTypes = {"int", "float"};
  constexpr std::array<std::string_view, 4> kStrategies = {"tensor", "channel", "group", "block"};
  const JsonValue bits = weights["num_bits"];
  QuantizationScheme scheme{.bits = bits.present() ? ReadBits(bits) : 8,
                            .floating = weights["type"].present() && ReadChoice(weights["type"], kTypes) == 1,
                            .needs_zeros = !weights["symmetric"].BoolOr(true)};
  if (scheme.floating) {
    bits.RefuseUnless("8");
    weights["symmetric"].RefuseUnless("true");
  }
  weights["dynamic"].RefuseUnless("false");

  const JsonValue size = weights["group_size"];
  const std::string_view implied = size.present() ? "group" : "tensor";
  const JsonValue named = weights["strategy"];
  const std::string_view strategy = named.present() ? kStrategies[ReadChoice(named, kStrategies)] : implied;
  if (strategy == "tensor") scheme.group_outputs = 0;
  if (strategy == "group") scheme.group_inputs = ReadGroupSize(size, 0);
  if (strategy == "block") ReadBlock(weights["block_structure"], scheme);
  const JsonValue order = weights["actorder"];
  scheme.reorders =
      order.is_string() ? order.String() == "group" || order.String() == "dynamic" : order.BoolOr(false);
  return scheme;
}

void ReadCompressedTensors(const JsonValue& settings, QuantizationConfig& config) {
  constexpr std::array<std::string_view, 4> kFormats = {"pack-quantized", "int-quantized", "float-quantized",
                                                        "naive-quantized"};
  settings["transform_config"].RefuseUnless("{}");
  settings["sparsity_config"]["format"].RefuseUnless(R"("dense")");
  settings["moe_sparsity_config"].RefuseUnless("null");
  const JsonValue format = settings["format"];
  const JsonValue groups = settings["config_groups"];
  if (!groups.present()) return;
  for (const auto& [name, group] : groups.Members()) {
    const JsonValue weights = group["weights"];
    if (!weights.present()) continue;
    const JsonValue own = group["format"].present() ? group["format"] : format;
    if (own.String() != "mixed-precision") own.OneOf(kFormats);
    AddScheme(ReadCompressedWeights(weights), groups, config);
  }
}

void ReadFp8(const JsonValue& settings, QuantizationConfig& config) {
  settings["fmt"].RefuseUnless(R"("e4m3")");
  QuantizationScheme blocks{.floating = true, .group_outputs = 128, .group_inputs = 128};
  const JsonValue size = settings["weight_block_size"];
  if (size.present()) ReadBlock(size, blocks);
  config.schemes = {blocks};
  if (size.present()) return;
  config.schemes.push_back({.floating = true, .group_outputs = 0});
  config.schemes.push_back({.floating = true, .group_outputs = 1});
}

void ReadMxfp4(const JsonValue& /*settings*/, QuantizationConfig& config) {
  config.schemes = {{.bits = 4, .floating = true, .group_inputs = 32}};
}

}  // namespace

QuantizationConfig QuantizationConfig::Read(const JsonValue& config) {
  // Both are in the order of the methods.
  constexpr std::array<std::string_view, 5> kNames = {"gptq", "awq", "compressed-tensors", "fp8", "mxfp4"};
  constexpr std::array kReaders = {ReadGptq, ReadAwq, ReadCompressedTensors, ReadFp8, ReadMxfp4};
  const JsonValue outer = config["quantization_config"];
  const JsonValue settings = outer.present() ? outer : config["text_config"]["quantization_config"];
  if (!settings.present()) return {};

  const JsonValue method = settings["quant_method"];
  if (!method.present()) method.Refuse("so the method is not known; supported are: " + Joined(kNames));
  const size_t index = ReadChoice(method, kNames);
  QuantizationConfig read{.method = static_cast<Method>(index + 1)};
  kReaders[index](settings, read);
  return read;
}

}  // namespace ballast
