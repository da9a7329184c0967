#pragma once

#include <cstdint>
#include <optional>

#include "core/kernels/activation_function.h"
#include "core/nn/activation.h"
#include "core/nn/specs.h"

namespace ballast {

class Ops;

// Turns hidden states into a logit for each label: for each segment, or with no pooling for each token.
struct Classifier {
  enum class Pooling : uint8_t { kFirst, kMean, kLast, kNone };

  Activation Run(Ops& ops, const Activation& states) const;

  Pooling pooling = Pooling::kFirst;
  int64_t skipped_id = -1;  // The last token is the last that is not this.
  std::optional<LinearSpec> dense;
  ActivationFunction activation = ActivationFunction::kTanh;  // After `dense`.
  std::optional<NormSpec> norm;
  LinearSpec scores;
};

}  // namespace ballast
