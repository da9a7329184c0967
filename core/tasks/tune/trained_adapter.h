#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/nn/network.h"
#include "core/os/anonymous_buffer.h"
#include "core/tasks/tune/settings.h"

namespace ballast {

// Where each adapted module's factors lie in a flat list of parameters: lora_A, and then lora_B.
struct AdapterLayout {
  struct Module {
    std::string name;
    LinearSpec linear;
    int64_t down = 0;
    int64_t up = 0;
  };

  // Throws kInvalidArgument for a target that matches no module.
  AdapterLayout(const Network& network, const TuneSettings& settings);

  // Null if that weight is not adapted.
  const Module* Find(WeightId id) const;

  int64_t rank;
  float scale;
  int64_t parameters = 0;
  std::vector<Module> modules;     // In the order of their weights.
  std::vector<std::string> kinds;  // The ends of their names, as PEFT's target_modules.
};

// An adapter's parameters as they are trained, with their gradients and AdamW's moments, in f32 on the host.
class TrainedAdapter {
 public:
  // As PEFT starts one: lora_A is random, and lora_B zero. The caller has committed for it.
  TrainedAdapter(const AdapterLayout& layout, uint64_t seed, MemoryManager& memory);

  const AdapterLayout& layout() const { return layout_; }
  std::span<float> parameters() const { return Part(0); }
  std::span<float> gradients() const { return Part(3); }
  // The parameters and both moments: all that resuming needs, with the count of steps.
  std::span<float> state() const { return {parameters().data(), 3 * parameters().size()}; }

  void ClearGradients() const;
  double GradientNorm() const;
  // AdamW's `step`, from 1, on the gradients times `factor`.
  void Update(int64_t step, double learning_rate, double weight_decay, double factor) const;

 private:
  std::span<float> Part(int64_t index) const;

  const AdapterLayout& layout_;
  std::array<Reservation, 3> charges_;
  AnonymousBuffer buffer_;
};

}  // namespace ballast
