#pragma once

#include "core/catalog/model.h"
#include "core/nn/backend.h"

namespace ballast {

// What a Backend is told of an open generator or encoder. It refers to the model, which must outlive it.
inline PlacedNetwork PlacedNetworkOf(const Model& model) {
  return {model.network(), model.layout(), model.weights().gpu_dtype(),
          model.description().as_network().expanded_weights};
}

}  // namespace ballast
