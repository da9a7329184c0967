#pragma once

#include <memory>
#include <memory_resource>
#include <string_view>
#include <vector>

#include "core/formats/json_value.h"
#include "core/text/tokenizer_file.h"
#include "core/text/vocabulary.h"

namespace ballast {

using TokenIds = std::pmr::vector<TokenId>;
using TokenEnds = std::pmr::vector<size_t>;

// The `model` stage of tokenizer.json: it turns one word into tokens.
class WordModel {
 public:
  virtual ~WordModel() = default;

  // Appends to `ids`, and takes its working memory from their allocator. Unless `ends` is null, it is empty,
  // and is given where in the word each new token ends.
  virtual void Encode(std::string_view word, TokenIds& ids, TokenEnds* ends) const = 0;
};

// The memory that a BPE model takes from its heap.
int64_t BpeBytes(int64_t merges);

// The vocabulary and the heap must outlive the result. With scores in place of merges, BPE works as in
// SentencePiece: any two tokens that spell a third are merged, the best scored first.
std::unique_ptr<WordModel> MakeBpe(const JsonValue& model, const TokenizerTables& tables,
                                   std::pmr::memory_resource* heap);
std::unique_ptr<WordModel> MakeUnigram(const JsonValue& model, const Vocabulary& vocabulary,
                                       std::span<const double> scores, std::pmr::memory_resource* heap);
std::unique_ptr<WordModel> MakeWordPiece(const JsonValue& model, const Vocabulary& vocabulary);

}  // namespace ballast
