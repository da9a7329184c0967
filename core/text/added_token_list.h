#pragma once

#include <vector>

#include "core/text/added_tokens.h"
#include "core/text/tokenizer_settings.h"

namespace ballast {

// The added tokens of tokenizer.json (`file`) and of its settings, numbered as the tokenizers library numbers
// them. If its class has `rebuilt` the tokenizer, the file's own count only where the settings have no table.
std::vector<AddedToken> ListAddedTokens(const JsonValue& file, const Vocabulary& vocabulary,
                                        const TokenizerSettings& settings, bool rebuilt);

}  // namespace ballast
