#pragma once

#include <optional>

#include "core/tasks/requests.h"
#include "server/http/json_body.h"

namespace ballast {

// Whether a request to rank or classify wants the model's logits, under any of the names that servers give
// that choice. Nothing if it does not say. Throws kInvalidArgument if it says both.
std::optional<bool> ReadRawScores(const Field& parameters);

// Makes a reranker's scores its logits if they are to be `raw`, and else their sigmoids, from 0 to 1. With
// neither, they stay as the model's own settings have them.
void ChooseRelevance(std::optional<bool> raw, Embeddings& result);

}  // namespace ballast
