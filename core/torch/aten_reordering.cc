#include "core/torch/aten_reordering.h"

#include <ATen/ops/empty.h>

namespace ballast {

void RestoreColumns(const at::Tensor& from, const Reordering& order, const at::Tensor& to, bool overwrite) {
  const auto move = [&](const at::Tensor& source, const at::Tensor& target) {
    if (overwrite) {
      target.copy_(source);
    } else {
      target.add_(source.to(target.scalar_type()));
    }
  };
  if (order.empty()) {
    move(from, to);
    return;
  }
  const auto runs = [&](const at::Tensor& all, int64_t outer, int64_t inner) {
    return all.slice(1, order.first, order.end()).unflatten(1, {order.groups, outer, inner, order.run});
  };
  move(from.slice(1, 0, order.first), to.slice(1, 0, order.first));
  move(runs(from, order.minor, order.major).transpose(2, 3), runs(to, order.major, order.minor));
  move(from.slice(1, order.end()), to.slice(1, order.end()));
}

at::Tensor InStoredOrder(const at::Tensor& x, const Reordering& order, at::ScalarType type) {
  if (order.empty()) return x.to(type);
  at::Tensor stored = at::empty(x.sizes(), x.options().dtype(type));
  RestoreColumns(x, order.Inverse(), stored, /*overwrite=*/true);
  return stored;
}

}  // namespace ballast
