#pragma once

#include <string>

#include "core/formats/json_value.h"
#include "core/kernels/activation_function.h"
#include "core/nn/network.h"

namespace ballast {

// What a head for whole texts calls its two products, and what lies between them.
struct TextHead {
  std::string dense;
  ActivationFunction activation = ActivationFunction::kTanh;
  std::string scores;
};

// Adds the head that an encoder's task calls for, if any, as BERT has them.
void AddEncoderHead(const JsonValue& config, Network& network, const TextHead& of_texts);

// The last product of a head that scores each token. That of an answer's start and end is in `answer_module`.
void AddTokenScores(const JsonValue& config, Network& network, const std::string& answer_module);

}  // namespace ballast
