#include "core/torch/program/reshaped_views.h"

#include "core/base/error.h"

namespace ballast {

at::Tensor ReshapedViews::View(const at::Tensor& tensor, at::IntArrayRef sizes) {
  at::Tensor view = tensor.reshape(sizes);
  if (view.is_alias_of(tensor)) return view;
  std::erase_if(copies_, [](const auto& pair) { return pair.first.expired() || pair.second.expired(); });
  copies_.emplace_back(tensor.storage().getWeakStorageImpl(), view.storage().getWeakStorageImpl());
  copies_.emplace_back(view.storage().getWeakStorageImpl(), tensor.storage().getWeakStorageImpl());
  return view;
}

void ReshapedViews::RequireWritable(const at::Tensor& tensor) const {
  if (!tensor.defined() || !tensor.has_storage()) return;
  for (const auto& [written, other] : copies_) {
    if (written._unsafe_get_target() != tensor.storage().unsafeGetStorageImpl() || other.expired()) continue;
    FailFile(
        "the program writes through a view of a tensor whose strides are not those of its export; export it "
        "on this kind of device with contiguous inputs, or after run_decompositions()");
  }
}

}  // namespace ballast
