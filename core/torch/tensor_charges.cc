#include "core/torch/tensor_charges.h"

#include <ATen/core/Tensor.h>

#include "core/base/error.h"

namespace ballast {
namespace {

std::vector<at::Tensor> DenseParts(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_meta()) return {};
  switch (tensor.layout()) {
    case at::kStrided:
      return {tensor};
    case at::kSparse:
      return {tensor._indices(), tensor._values()};
    case at::kSparseCsr:
    case at::kSparseBsr:
      return {tensor.crow_indices(), tensor.col_indices(), tensor.values()};
    case at::kSparseCsc:
    case at::kSparseBsc:
      return {tensor.ccol_indices(), tensor.row_indices(), tensor.values()};
    default:
      FailArgument("the size of a tensor with an opaque layout cannot be known");
  }
}

using StorageSet = std::map<const c10::StorageImpl*, c10::Storage>;

StorageSet StoragesOf(const at::Tensor& tensor) {
  StorageSet storages;
  for (const at::Tensor& part : DenseParts(tensor))
    storages[part.storage().unsafeGetStorageImpl()] = part.storage();
  return storages;
}

}  // namespace

struct TensorCharges::Storages {
  struct Held {
    c10::Storage storage;
    int64_t bytes = 0;
    int64_t tensors = 0;
  };
  std::map<const c10::StorageImpl*, Held> held;
};

TensorCharges::TensorCharges(MemoryManager& memory, Purpose purpose, Lifetime lifetime)
    : reservation_(memory.Reserve(purpose, lifetime, 0)), storages_(std::make_unique<Storages>()) {}

TensorCharges::~TensorCharges() = default;

void TensorCharges::Add(const at::Tensor& tensor) {
  const StorageSet storages = StoragesOf(tensor);
  int64_t added = 0;
  for (const auto& [key, storage] : storages) {
    if (!storages_->held.contains(key)) added += static_cast<int64_t>(storage.nbytes());
  }
  reservation_.Grow(added);
  for (const auto& [key, storage] : storages) {
    ++storages_->held.try_emplace(key, storage, static_cast<int64_t>(storage.nbytes())).first->second.tensors;
  }
}

void TensorCharges::Remove(const at::Tensor& tensor) {
  for (const auto& [key, storage] : StoragesOf(tensor)) {
    const auto held = storages_->held.find(key);
    if (held == storages_->held.end() || --held->second.tensors > 0) continue;
    const int64_t bytes = held->second.bytes;
    storages_->held.erase(held);
    reservation_.Shrink(bytes);
  }
}

}  // namespace ballast
