// BRIDGE
#pragma once
#include "core/nn/network.h"
#include "core/nn/ops.h"
namespace ballast {
inline ForwardResult Forward(Ops& ops, const Network& network) { return network.Forward(ops); }
inline Activation Embed(Ops& ops, const Network& network) { return network.Embed(ops); }
}  // namespace ballast
