#include "core/nn/mlp.h"

#include "core/nn/ops.h"

namespace ballast {

Activation Mlp::Run(Ops& ops, Activation x) const {
  if (gate) return ops.GatedLinears(x, *gate, up, activation);
  const int64_t width = down.inputs;
  Activation inner = ops.Linear(x, up);
  std::optional<Activation> factor;
  if (up.outputs == 2 * width) {
    factor = inner.Columns(width, width);
    inner = inner.Columns(0, width);
  }
  ops.Activate(inner, activation, factor ? &*factor : nullptr);
  return inner;
}

}  // namespace ballast
