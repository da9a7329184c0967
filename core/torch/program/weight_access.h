#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <unordered_map>
#include <vector>

#include "core/catalog/exported/program.h"
#include "core/catalog/runnable.h"
#include "core/weights/weight_store.h"

namespace ballast {

// How one run of a program sees its weights. A weight's storage holds its pin, so it lasts exactly as long as
// any view of it. One that is about to be written first becomes the run's own copy.
class WeightAccess {
 public:
  WeightAccess(const Program& program, WeightStore& weights, const ProgramCall& call, c10::Device device)
      : program_(program), weights_(weights), call_(call), device_(device), held_(program.storages.size()) {}

  at::Tensor Whole(const Operand::Weight& operand);
  // Call it before any tensor is written.
  void Unshare(const at::Tensor& tensor);

  // These read the weight in parts. `bias` may be undefined.
  at::Tensor Multiply(const at::Tensor& x, const Operand::Weight& operand, const at::Tensor& bias,
                      bool input_major);
  at::Tensor LookUp(const at::Tensor& indices, const Operand::Weight& operand);

 private:
  struct Held {
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> shared;
    c10::Storage own;  // Once it has been written.
  };
  c10::Storage Fetch(const Operand::Weight& operand);
  bool Written(const Operand::Weight& operand) const {
    return static_cast<bool>(held_[program_.weights[operand.index].storage].own);
  }

  const Program& program_;
  WeightStore& weights_;
  const ProgramCall& call_;
  const c10::Device device_;
  std::vector<Held> held_;  // For each storage.
  std::unordered_map<const c10::StorageImpl*, int32_t> shared_;
};

}  // namespace ballast
