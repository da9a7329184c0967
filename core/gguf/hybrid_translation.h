#pragma once

#include <cstdint>
#include <string_view>

#include "core/gguf/decoder_translation.h"

namespace ballast {

// `tensor` is a name within a layer, such as "ssm_in.bias".
bool AnyLayerHas(const Translation& gguf, const DecoderSizes& sizes, std::string_view tensor);

// For a decoder that has recurrent layers beside attention: what TranslateDecoder() does but for the MLP's
// width, and layer_types. A layer is recurrent if it has no key heads, or if the file lists it as such.
// `usual_period` is for files that do neither: only the last layer of each so many attends.
DecoderSizes TranslateHybrid(Translation& gguf, std::string_view model_type, int64_t usual_period = 1);

}  // namespace ballast
