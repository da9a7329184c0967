#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/text/tokenizer.h"

namespace ballast {

// Making either of these takes a while and allocates from the plain heap, so do it under a HeapTally. Both
// are immutable, and so thread-safe.

// A model's tokens, as the text that each adds to a reply.
struct GrammarVocabulary {
  struct Library;
  struct Token {
    TokenId id = 0;
    std::string text;
  };

  // The model has `tokens` logits, which may be more or fewer than the tokenizer has tokens.
  GrammarVocabulary(const Tokenizer& tokenizer, int64_t tokens);
  ~GrammarVocabulary();

  int64_t size = 0;
  // With their spellings, which is the text that a grammar takes them for where they may be picked at all.
  std::vector<Token> special;
  // Those that add another text if none precedes them, as where SentencePiece drops a space. By id.
  std::vector<Token> at_start;
  std::unique_ptr<const Library> library;
};

// A grammar, with what can be known beforehand of the tokens that each of its positions allows.
struct CompiledGrammar {
  struct Library;

  // `tokens` outlives it. Throws std::invalid_argument for a grammar that XGrammar refuses, or of which it
  // would ignore a part.
  CompiledGrammar(const GrammarVocabulary& tokens, const std::string& ebnf);
  ~CompiledGrammar();

  const GrammarVocabulary& vocabulary;
  std::unique_ptr<const Library> library;
};

}  // namespace ballast
