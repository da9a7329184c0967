#pragma once

#include <cstdint>
#include <optional>

#include "core/base/bf16_products.h"

namespace ballast {

// The size of a request that is estimated or made up. What is unset is the model's usual size.
struct Workload {
  std::optional<int64_t> batch;
  std::optional<int64_t> length;
  bool constrained = false;  // Its answers follow a grammar.
};

// A daemon, as far as its memory goes.
struct Deployment {
  int threads = 1;
  Bf16Products bf16 = Bf16Products::kWidened;
  int64_t runtime_bytes = 0;  // Without the headroom, which follows the budget.
  int64_t torch_bytes = 0;    // What loading LibTorch would add to that: 0 once it is loaded.
  int64_t memory = 0;
  int64_t disk = 0;
  int64_t vram = 0;               // 0 for a model on the CPU.
  int64_t gpu_runtime_bytes = 0;  // With the weight window.
};

}  // namespace ballast
