#include "core/nn/experts.h"

#include "core/nn/ops.h"

namespace ballast {

Activation Mixture::Run(Ops& ops, Activation x) const {
  Activation sum = ops.Mix(x, ops.Linear(x, router), routed);
  if (!shared) return sum;
  const Activation inner = shared->Run(ops, x);
  if (shared_gate) ops.GateRows(inner, ops.Linear(x, *shared_gate));
  ops.AddLinear(sum, inner, shared->output());
  return sum;
}

}  // namespace ballast
