#pragma once

#include <span>

#include "core/catalog/model.h"
#include "core/state/snapshot_plan.h"
#include "core/tasks/requests.h"

namespace ballast {

// Finds where a prompt's messages end, by the tokens that end a turn. It is only a hint for the prefix cache,
// so a template that marks its messages in another way costs reuse and nothing else.
MessageEnds FindMessageEnds(const Model& model, const GenerateRequest& request,
                            std::span<const TokenId> prompt);

}  // namespace ballast
