#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/catalog/model_description.h"

namespace ballast {

// One stored weight of any kind of model.
struct InventoryItem {
  std::string name;
  std::string_view dtype;
  int64_t elements = 0;
  int64_t bytes = 0;
  bool parameter = true;  // Else a buffer or a constant.
  bool trainable = true;
  // Set for a linear layer's matrix other than the output head.
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t matrices = 1;         // Of that size. A stack of experts has many.
  bool quantized = true;        // Whether `quantize` takes such a matrix. It leaves a router as it is.
  bool adapted = true;          // Whether an adapter does. It leaves routed experts as they are.
  int64_t int8_head_bytes = 0;  // Set for a head that `quantize` turns to int8.
  bool packed = false;          // Whether its file has it quantized, as a GGUF or a GPTQ checkpoint does.
};

// In the order of use, with tied weights once.
std::vector<InventoryItem> TakeInventory(const ModelDescription& model);

// "model.layers.3" for "model.layers.3.mlp.up_proj.weight"; for a name with no number, its module.
std::string_view LayerOf(std::string_view weight);

// Of a LoRA adapter on every linear layer but routed experts.
int64_t AdapterParameters(const std::vector<InventoryItem>& items, int64_t rank);

}  // namespace ballast
