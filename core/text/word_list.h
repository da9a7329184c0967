#pragma once

#include "core/formats/json_value.h"
#include "core/memory/metered_resource.h"
#include "core/text/vocabulary.h"

namespace ballast {

// Reads the vocab.txt of a BERT folder that has no tokenizer.json, and returns the pipeline that transformers
// would make of it with its tokenizer_config.json, which may be empty.
JsonValue ReadWordList(const File& file, const JsonValue& config, MeteredResource& scratch,
                       Vocabulary& vocabulary);

// A special token of tokenizer_config.json: its text, or an object with that as its content.
std::string SpecialTokenOr(const JsonValue& token, std::string_view fallback);

}  // namespace ballast
