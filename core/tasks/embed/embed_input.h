#pragma once

#include <cstdint>

#include "core/tasks/embed/encoder_input.h"
#include "core/tasks/requests.h"

namespace ballast {

// The sequences of an embed request, tokenized and validated.
struct EmbedInput : EncoderInput {
  // Throws kInvalidArgument.
  EmbedInput(const EmbedRequest& request, const Model& model, MemoryManager& memory);

  int64_t unpooled = 0;  // Tokens at the start of each, of a prompt that the pooling leaves out.
};

}  // namespace ballast
