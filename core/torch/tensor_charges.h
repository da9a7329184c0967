#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "core/memory/memory_manager.h"

namespace at {
class Tensor;
}  // namespace at

namespace ballast {

// Charges the ledger for host tensors whose memory the metered allocator did not hand out, and keeps them
// alive meanwhile. A storage counts once and whole, however many tensors view it; a sparse tensor counts the
// storages of its values and indices; a meta tensor counts nothing. Not thread-safe.
class TensorCharges {
 public:
  TensorCharges(MemoryManager& memory, Purpose purpose, Lifetime lifetime);
  ~TensorCharges();

  // Throws kNoRoom, and changes nothing, if the budget cannot cover what it adds.
  void Add(const at::Tensor& tensor);

  // Undoes one Add() of the same tensor.
  void Remove(const at::Tensor& tensor);

  int64_t bytes() const { return reservation_.bytes(); }

 private:
  struct Storages;

  Reservation reservation_;
  std::unique_ptr<Storages> storages_;
};

}  // namespace ballast
