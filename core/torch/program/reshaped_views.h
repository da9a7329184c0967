#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace ballast {

// A graph's `view` suited the strides that its tensor had at export. Here they may be others: a GPU's
// attention lays out its result differently from the CPU's, and an input is always dense. Such a view is a
// copy instead, which is the same unless one of the two is written to while the other lives. One run has one
// of these.
class ReshapedViews {
 public:
  at::Tensor View(const at::Tensor& tensor, at::IntArrayRef sizes);
  // Throws kFailedPrecondition if a write to it should have been seen through another tensor.
  void RequireWritable(const at::Tensor& tensor) const;

 private:
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;
  std::vector<std::pair<WeakStorage, WeakStorage>> copies_;  // Each source with its copy, and the reverse.
};

}  // namespace ballast
