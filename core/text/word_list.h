#pragma once

#include "core/text/tokenizer_file.h"

namespace ballast {

// The same as MeasureTokenizerFile() and ReadTokenizerFile(), for the vocab.txt of a BERT folder that has no
// tokenizer.json.
TokenizerSizes MeasureWordList(const File& file);
JsonValue ReadWordList(const File& file, MemoryManager& memory, Vocabulary& vocabulary);

}  // namespace ballast
