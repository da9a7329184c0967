#pragma once

#include <span>

#include "core/cache/conversation_file.h"
#include "core/schedule/model.h"

namespace ballast {

// What those ids stand for in that model.
TokenMeaning MeaningOf(const Model& model, std::span<const TokenId> tokens);

// Reads a conversation's tokens. Throws kFailedPrecondition if the model would take them for other words.
void ReadConversation(const ConversationFile& file, const Model& model, TokenIds& tokens);

}  // namespace ballast
