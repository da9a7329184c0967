#pragma once

#include <span>

#include "core/catalog/model.h"
#include "core/state/conversation_file.h"

namespace ballast {

// What those ids stand for in that model.
TokenMeaning MeaningOf(const Model& model, std::span<const TokenId> tokens);

// Reads a conversation's tokens. Throws kFailedPrecondition if the model would take them for other words.
void ReadConversation(const ConversationFile& file, const Model& model, TokenIds& tokens);

}  // namespace ballast
