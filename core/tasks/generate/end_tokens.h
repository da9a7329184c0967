#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/tasks/requests.h"

namespace ballast {

// The tokens with which the model ends its answer to this request. All are in its vocabulary.
std::vector<TokenId> FindEndTokens(const GenerateRequest& request, const Model& model,
                                   std::pmr::memory_resource* heap);

// Rules out the `ends` and the `stops`, for an answer that is still too short. If all other tokens are ruled
// out already, as when a constraint is complete, it changes nothing. `scratch` is as long as the logits.
void PostponeEnd(std::span<const TokenId> ends, std::span<const TokenId> stops, std::span<float> logits,
                 std::span<float> scratch);

}  // namespace ballast
