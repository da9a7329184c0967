#pragma once

#include <xgrammar/compiler.h>

#include "core/grammar/masks/compiled_grammar.h"

namespace ballast {

// What only this folder sees.

struct GrammarVocabulary::Library {
  xgrammar::TokenizerInfo tokens;
};

struct CompiledGrammar::Library {
  xgrammar::CompiledGrammar grammar;
};

}  // namespace ballast
