#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/memory/memory_manager.h"
#include "core/memory/metered_resource.h"
#include "core/text/added_tokens.h"
#include "core/text/normalizer.h"
#include "core/text/post_processor.h"
#include "core/text/pre_tokenizer.h"
#include "core/text/token_decoder.h"
#include "core/text/tokenizer_source.h"
#include "core/text/word_model.h"

namespace ballast {

// Where a token came from.
struct TokenPlace {
  TextRange range;
  int32_t word = 0;  // Counts the pieces that the text was cut into before they were made into tokens.
};

// A whole text's tokens, with no special tokens added.
struct LocatedTokens {
  TokenIds ids;
  std::pmr::vector<TokenPlace> places;
};

// The tokenizer that transformers' AutoTokenizer makes of a model's files. Padding and the length to cut at
// are left to the caller. Immutable, and so thread-safe.
//
// EncodedText takes all its working memory from the caller's `heap`, and throws kInvalidArgument for text
// that is not UTF-8.
class Tokenizer {
 public:
  // Charged as metadata. It asks for the most that it will take before anything else, so a refusal names the
  // whole need. Throws kFailedPrecondition, naming the field, for a step or a setting that is not supported.
  Tokenizer(const TokenizerSource& source, MemoryManager& memory);

  // Nothing if it makes more than `limit` tokens; the rest is then not read.
  std::optional<TokenIds> Encode(std::string_view text, int64_t limit, bool with_special_tokens,
                                 std::pmr::memory_resource* heap) const;

  // With special tokens, and cut to `limit` tokens at its end.
  EncodedText EncodeStart(std::string_view text, int64_t limit, std::pmr::memory_resource* heap) const;
  // The same, but cut at the side that the tokenizer's settings name.
  EncodedText EncodeTruncated(std::string_view text, int64_t limit, std::pmr::memory_resource* heap) const;
  // The same for the EncodeWords() of two whole texts. The longer is cut first.
  EncodedText JoinTruncated(const TokenIds& first, const TokenIds& second, int64_t limit) const;
  // With no special tokens added. It stops soon after `limit` tokens.
  TokenIds EncodeWords(std::string_view text, int64_t limit, std::pmr::memory_resource* heap) const;

  // The same for all of a text, with the offsets that the tokenizers library gives, but in bytes.
  LocatedTokens Locate(std::string_view text, std::pmr::memory_resource* heap) const;
  // Puts the special tokens around one text's tokens, or if `second` is not null around a pair's.
  EncodedText Frame(const TokenIds& first, const TokenIds* second) const;
  const PostProcessor& post_processor() const { return post_processor_; }
  bool truncates_start() const { return truncates_start_; }

  // Whether a located token continues the word of the one before it, as transformers' pipeline judges that.
  bool ContinuesWord(TokenId id, TextRange range, std::string_view text) const;

  // The bytes that a token adds to the text; none for a special token. `first` if no text precedes it.
  std::string Decode(TokenId id, bool first) const;

  bool IsSpecial(TokenId id) const;
  // As the vocabulary writes it.
  std::string_view Spelling(TokenId id) const;

  // Whether decoded text is to lose the spaces before punctuation, as TextStream can do.
  bool cleans_spaces() const { return cleans_spaces_; }

  int64_t bytes() const { return heap_.bytes(); }
  int64_t longest_token() const { return longest_token_; }

 private:
  void AddTokens(std::vector<AddedToken> tokens);
  // Hands over each added token and each word of `text`, until a sink returns false.
  void Split(TextPiece text, std::pmr::memory_resource* heap, const PieceSink& on_word,
             const AddedTokenMatcher::TokenSink& on_token) const;
  TokenIds Cut(const TokenIds& ids, int64_t size) const;

  MeteredResource heap_;
  Vocabulary vocabulary_{&heap_};
  std::unordered_map<TokenId, AddedToken> added_;
  AddedTokenMatcher raw_tokens_;
  AddedTokenMatcher normalized_tokens_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<WordModel> model_;
  PostProcessor post_processor_;
  TokenDecoder decoder_;
  std::optional<TokenId> unknown_;
  bool marks_subwords_ = false;  // A token that continues a word is spelled with a prefix.
  bool gives_types_ = true;
  bool truncates_start_ = false;
  bool cleans_spaces_ = false;
  int64_t longest_token_ = 0;
  bool covers_every_byte_ = false;  // No text is dropped or shrunk, so its length bounds its tokens.
};

// Lets models whose tokenizers have the same files share one Tokenizer. Thread-safe.
class TokenizerPool {
 public:
  explicit TokenizerPool(MemoryManager& memory) : memory_(memory) {}

  std::shared_ptr<const Tokenizer> Open(const TokenizerSource& source);

 private:
  MemoryManager& memory_;
  std::mutex mutex_;  // Held while one is read, so that two who want the same share it.
  std::map<std::string, std::weak_ptr<const Tokenizer>> by_content_;
};

}  // namespace ballast
