#include "core/grammar/masks/compiled_grammar.h"

#include <utility>

#include "core/grammar/masks/library.h"

namespace ballast {

GrammarVocabulary::GrammarVocabulary(const Tokenizer& tokenizer, int64_t tokens) : size(tokens) {
  // XGrammar never allows a token that has no text, such as an id past the tokenizer's last.
  std::vector<std::string> texts(tokens);
  for (TokenId id = 0; id < tokens; ++id) {
    if (tokenizer.IsSpecial(id)) {
      texts[id] = tokenizer.Spelling(id);
      special.push_back({id, texts[id]});
      continue;
    }
    texts[id] = tokenizer.Decode(id, /*first=*/false);
    if (std::string first = tokenizer.Decode(id, /*first=*/true); first != texts[id])
      at_start.push_back({id, std::move(first)});
  }
  at_start.shrink_to_fit();
  // The tokens that end a reply differ by request, so it is told of none.
  library = std::make_unique<Library>(
      xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, std::nullopt, std::vector<int32_t>()));
}

GrammarVocabulary::~GrammarVocabulary() = default;

CompiledGrammar::CompiledGrammar(const GrammarVocabulary& tokens, const std::string& ebnf)
    : vocabulary(tokens) {
  // Its cache of rules takes several times the memory of the grammar, and saves no time within one.
  xgrammar::GrammarCompiler compiler(tokens.library->tokens, /*max_threads=*/1, /*cache_enabled=*/false);
  library = std::make_unique<Library>(compiler.CompileGrammar(ebnf));
}

CompiledGrammar::~CompiledGrammar() = default;

}  // namespace ballast
