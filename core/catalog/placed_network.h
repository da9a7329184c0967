#pragma once

#include "core/catalog/model.h"
#include "core/nn/backend.h"

namespace ballast {

// What a Backend is told of an open generator or encoder. It refers to the model, which must outlive it.
inline PlacedNetwork PlacedNetworkOf(const Model& model) {
  const auto form = model.device() == kHost ? StateLayout::Form::kCpu : StateLayout::Form::kGpu;  // BRIDGE
  return {model.network(), StateLayout(model.network().StateSpecs(), model.state_layout().dtype, form),
          model.weights().gpu_dtype(), model.description().as_network().expanded_weights};
}

}  // namespace ballast
