#pragma once

#include "core/families/decoder.h"

namespace ballast {

// What all Granite models have beside Llama's settings: four multipliers, of the embeddings, attention's
// scores, each branch and the logits.
void ReadGraniteSettings(const JsonValue& config, Network& network, Decoder& decoder);

}  // namespace ballast
