#pragma once

#include "core/catalog/conventions.h"
#include "core/formats/model_options.h"
#include "core/formats/ollama_model.h"

namespace ballast {

// Puts the layers of an Ollama model in the place of what its GGUF file says of chats and of sampling, and
// takes its num_ctx as `max_context` unless that is set. Grows `charge` by what it keeps. Throws
// kFailedPrecondition.
void FollowOllamaLayers(const OllamaModel& model, const Network& network, ModelOptions& options,
                        Conventions& conventions, Reservation& charge);

}  // namespace ballast
