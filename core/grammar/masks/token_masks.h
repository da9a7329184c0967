#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/chat/dialect.h"
#include "core/grammar/masks/compiled_grammar.h"

namespace ballast {

// Follows one reply through a grammar, and rules out the tokens that cannot come next. It allocates from the
// plain heap, and more as the reply grows, so use it under a HeapTally. Once it has thrown, it is of no use.
class TokenMasks {
 public:
  struct Rules {
    const Dialect* dialect = nullptr;  // Its marks are the only special tokens that count as text.
    std::string written;               // The start of the text.
    std::vector<TokenId> ends;         // Allowed where the text is whole, and nowhere else.
    std::vector<TokenId> stops;        // Allowed there, and wherever their own text is.
  };

  // Both outlive it. Throws kInvalidArgument if the grammar does not allow what is `written`.
  TokenMasks(const CompiledGrammar& grammar, const Rules& rules);
  ~TokenMasks();

  // Each is told whether the token is `first`, as Tokenizer::Decode() is.
  // Makes the logits of the tokens that cannot come next minus infinity.
  void Apply(std::span<float> logits, bool first);
  // For a token that Apply() has allowed, and that does not end the reply.
  void Accept(TokenId token, bool first);

  // Whether the text may end here.
  bool whole() const;

 private:
  struct Library;

  void AllowAtStart();

  const GrammarVocabulary& vocabulary_;
  const Rules& rules_;
  std::vector<uint32_t> counts_as_text_;  // A bit for each token, as in `allowed_`.
  std::vector<uint32_t> allowed_;
  std::unique_ptr<Library> library_;
};

}  // namespace ballast
