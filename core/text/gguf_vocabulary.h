#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/gguf_file.h"
#include "core/text/vocabulary.h"

namespace ballast {

// The tokens of a GGUF file, as they lie in it.
struct GgufVocabulary {
  // The numbers are the format's. Tokens of the other types are ordinary ones.
  enum class Type : uint8_t { kOrdinary = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };
  using Visitor = std::function<void(TokenId id, std::string_view text, Type type)>;

  // What ForEach() takes, with one more list read beside it.
  static constexpr int64_t kReadingBytes = 3 * GgufCursor::kBufferBytes;

  // Nothing if the file has no tokenizer. Throws kFailedPrecondition for lists that do not fit each other.
  static std::optional<GgufVocabulary> Find(const GgufFile& file);

  // Passes over the tokens that only pad the list to the size of the embeddings.
  void ForEach(const Visitor& visit) const;

  GgufList tokens;
  std::optional<GgufList> types;
  std::optional<GgufList> scores;
  std::optional<GgufList> merges;
};

// The tokens to which a GGUF file gives a meaning.
struct GgufSpecialTokens {
  struct Token {
    TokenId id = 0;
    std::string text;
  };

  static GgufSpecialTokens Read(const GgufFile& file, MemoryManager& memory);

  // Null if there is none.
  const Token* Find(std::string_view name) const;

  std::map<std::string, Token, std::less<>> named;  // By transformers' names, such as bos_token.
  std::vector<TokenId> ends;                        // Those that end generation. The eos_token is first.
};

}  // namespace ballast
