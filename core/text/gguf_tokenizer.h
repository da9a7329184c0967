#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/formats/gguf_file.h"
#include "core/text/gguf_vocabulary.h"
#include "core/text/tokenizer_file.h"

namespace ballast {

// The tokenizer.json that a GGUF file's tokenizer was converted from. Its stages are worked out from the
// metadata, and its lists stay in the file, which it keeps open, until they are read.
class GgufTokenizer {
 public:
  // Nothing if the file has no tokenizer. Throws kFailedPrecondition for one that is not supported.
  static std::optional<GgufTokenizer> Find(const GgufFile& file, const GgufSpecialTokens& special);

  // The same as MeasureTokenizerFile() and ReadTokenizerFile().
  TokenizerSizes Measure(MemoryManager& memory) const;
  JsonValue Read(const TokenizerSizes& sizes, MemoryManager& memory, TokenizerTables& tables) const;

  // Equal for files that make the same tokenizer.
  std::string ContentKey(MemoryManager& memory) const;

  const std::shared_ptr<const File>& file() const { return vocabulary_.tokens.file; }
  int64_t bytes() const { return int64_t{sizeof(*this)} + std::ssize(stages_); }

 private:
  class StageReader;

  enum class Kind : uint8_t { kByteLevel, kByteFallback, kWordPiece, kUnigram };

  struct Token {
    TokenId id = 0;
    std::string text;
    bool added = false;
    bool special = false;
  };

  GgufTokenizer() = default;

  // Visits each token as the original has it, undoing what the converter does.
  void ForEachToken(const std::function<void(const Token&)>& visit) const;
  void ReadMerges(MergeList& merges) const;

  Kind kind_ = Kind::kByteLevel;
  GgufVocabulary vocabulary_;  // With only the lists that this kind uses.
  std::optional<GgufList> character_map_;
  std::string stages_;  // As JSON.
  int64_t pattern_bytes_ = 0;

  // A GGUF file has no flags for its added tokens, so these follow from the kind of model.
  bool prepends_space_ = false;       // Each text gets one, so added tokens are found before that is done.
  bool mask_strips_left_ = false;     // As RoBERTa's and ModernBERT's do.
  bool added_strip_right_ = false;    // As Phi-3's do.
  bool marks_are_special_ = false;    // Gemma 4's, which the converter makes ordinary added tokens.
  std::optional<TokenId> lost_mask_;  // The converter writes padding in the place of XLM-R's <mask>.
};

}  // namespace ballast
