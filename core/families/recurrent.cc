#include "core/families/recurrent.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

namespace ballast {
namespace {

// transformers 5 writes what JSON has no number for as {"__float__": "Infinity"}.
float ReadLimit(const JsonValue& limit) {
  if (!limit.is_object()) return static_cast<float>(std::clamp(limit.Number(), -1e38, 1e38));
  limit["__float__"].RefuseUnless(R"("Infinity")");
  return std::numeric_limits<float>::infinity();
}

}  // namespace

std::vector<bool> ReadAttentionLayers(const JsonValue& types, int64_t layers,
                                      const std::function<bool(int64_t)>& usual) {
  // The first two are attention. transformers takes the others for one kind, whichever the family has.
  constexpr std::array<std::string_view, 5> kTypes = {"full_attention", "attention", "linear_attention",
                                                      "mamba", "conv"};
  const std::vector<JsonValue> items = types.AsList();
  if (types.present() && std::ssize(items) != layers) types.Refuse(Format("but there are {} layers", layers));
  std::vector<bool> attends(layers);
  for (int64_t layer = 0; layer < layers; ++layer)
    attends[layer] = items.empty() ? usual(layer) : items[layer].OneOf(kTypes) < 2;
  return attends;
}

void ReadStepLimits(const JsonValue& limits, ScanSpec& scan) {
  if (!limits.present()) return;
  const std::vector<JsonValue> both = limits.Items();
  if (both.size() != 2 || ReadLimit(both[0]) > ReadLimit(both[1]))
    limits.Refuse("but a least and a most are expected");
  scan.least_dt = ReadLimit(both[0]);
  scan.most_dt = ReadLimit(both[1]);
}

ConvolutionSpec AddConvolution(Network& network, const std::string& module, int64_t channels,
                               const ConvolutionForm& form) {
  return {
      .layer = std::ssize(network.layers),
      .channels = channels,
      .width = form.width,
      .weight = AddWeight(network, module + ".weight", {channels, 1, form.width}, WeightUse::kByChannel),
      .bias = form.bias ? AddWeight(network, module + ".bias", {channels}, WeightUse::kVector) : kNoWeight,
      .silu = form.silu};
}

}  // namespace ballast
