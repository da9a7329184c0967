#include "core/nn/experts.h"

#include "core/nn/ops.h"

namespace ballast {

Activation Mixture::Run(Ops& ops, Activation x) const {
  Activation sum = ops.Mix(x, ops.Linear(x, router), routed);
  if (!shared) return sum;
  const Activation gate = shared_gate ? ops.Linear(x, *shared_gate) : Activation();
  const Activation inner = shared->Run(ops, std::move(x));
  if (shared_gate) ops.GateRows(inner, gate);
  ops.AddLinear(sum, inner, shared->output());
  return sum;
}

}  // namespace ballast
