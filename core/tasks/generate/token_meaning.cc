#include "core/tasks/generate/token_meaning.h"

#include "core/base/digest.h"
#include "core/base/error.h"
#include "core/tasks/request_checks.h"

namespace ballast {

TokenMeaning MeaningOf(const Model& model, std::span<const TokenId> tokens) {
  const Tokenizer* tokenizer = model.tokenizer();
  if (tokenizer == nullptr) return {model.network().vocabulary};
  Digest spellings;
  for (const TokenId token : tokens) spellings = spellings.With(tokenizer->Spelling(token));
  return {model.network().vocabulary, spellings.Hex()};
}

void ReadConversation(const ConversationFile& file, const Model& model, TokenIds& tokens) {
  const TokenMeaning& stored = file.meaning;
  if (stored.vocabulary != model.network().vocabulary) {
    FailFile("conversation {} is in a vocabulary of {} tokens, and model {} now has {}; start it again",
             Quoted(file.name.id), stored.vocabulary, Quoted(model.name()), model.network().vocabulary);
  }
  tokens.resize(file.size);
  file.ReadTokens(tokens);
  CheckIds(tokens, stored.vocabulary, "the conversation's token", "the vocabulary");
  // A model with no tokenizer, then or now, has no words to compare.
  const std::string spellings = MeaningOf(model, tokens).spellings;
  if (!stored.spellings.empty() && !spellings.empty() && stored.spellings != spellings) {
    FailFile(
        "conversation {} was written with another tokenizer than model {} now has, so its tokens would be "
        "other words; put the old model back, or start it again",
        Quoted(file.name.id), Quoted(model.name()));
  }
}

}  // namespace ballast
