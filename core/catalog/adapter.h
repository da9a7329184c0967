#pragma once

#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/formats/model_folder.h"
#include "core/formats/safetensors.h"
#include "core/nn/network.h"

namespace ballast {

inline constexpr int64_t kLargestRank = 1024;
// In the metadata of an adapter that was tuned here: the digest of all its tensors' bytes.
inline constexpr std::string_view kAdapterChecksumKey = "ballast_checksum";
// And the lora_alpha that it was tuned with.
inline constexpr std::string_view kAdapterAlphaKey = "ballast_alpha";

// What is added to one linear layer's output: scale * up(down(x)).
struct AdapterModule {
  struct Factor {
    int64_t offset = 0;
    DType dtype = DType::kF32;
    int64_t outputs = 0;
    int64_t inputs = 0;

    int64_t row_bytes() const { return inputs * SizeOf(dtype); }
  };

  int64_t rank() const { return down.outputs; }

  std::string name;  // As in model.layers.0.self_attn.q_proj.
  Factor down, up;   // PEFT's lora_A and lora_B.
  float scale = 1;
};

// A LoRA adapter as PEFT saves it. It is read without its base.
struct Adapter {
  // Throws kFailedPrecondition, naming any feature that is not implemented.
  static Adapter Read(const JsonValue& config, const Checkpoint& checkpoint);

  // For each of the network's weights, the index of its module, or -1. Throws kFailedPrecondition unless
  // every module has its place in the model called `base`.
  std::vector<int32_t> Bind(const Network& network, std::string_view base) const;

  int64_t bytes() const;

  std::string trained_on;              // What its config calls the base.
  std::string revision;                // Of that base on the hub. Empty for any.
  std::vector<AdapterModule> modules;  // By layer.
};

// What PEFT calls a linear layer, and one of its two tensors.
std::string_view ModuleName(const Network& network, const LinearSpec& linear);
std::string FactorName(std::string_view module, bool up);

}  // namespace ballast
