#include "core/tasks/generate/prepared_prompt.h"

#include <algorithm>

#include "core/chat/reply_parser.h"
#include "core/tasks/generate/answer_grammar.h"
#include "core/tasks/generate/end_tokens.h"
#include "core/tasks/generate/token_meaning.h"

namespace ballast {
namespace {

// Adds the request's own tokens to `history`. Returns whether they leave a chat's reasoning open.
bool AppendPrompt(const GenerateRequest& request, const Model& model, TokenIds& history) {
  const int64_t limit = model.context() - std::ssize(history);
  std::pmr::memory_resource* heap = history.get_allocator().resource();
  std::optional<TokenIds> own;
  bool in_reasoning = false;
  if (request.chat) {
    if (request.conversation)
      FailArgument(
          "a chat has all its messages, and the prefix cache spares their work, so it takes no conversation");
    const Tokenizer& tokenizer = TokenizerOf(model);
    const std::pmr::string text = model.chat().Render(*request.chat, heap);
    in_reasoning = !request.chat->forced_tool && ReplyParser::EndsInReasoning(text);
    // A Jinja template writes the special tokens itself.
    own = tokenizer.Encode(text, limit, request.add_special_tokens.value_or(model.chat().ollama.has_value()),
                           heap);
  } else if (request.text) {
    // The special tokens that open a text belong at the start of a conversation only.
    own = TokenizerOf(model).Encode(*request.text, limit,
                                    request.add_special_tokens.value_or(history.empty()), heap);
  } else if (std::ssize(request.ids) <= limit) {
    own.emplace(request.ids.begin(), request.ids.end(), heap);
  }
  if (!own) {
    FailContextTooLong(
        "the prompt{}{} is longer than the context of model {}, which is {} tokens; shorten it",
        request.text || request.chat ? "" : Format(" of {} tokens", request.ids.size()),
        history.empty() ? "" : Format(", after the conversation's {} tokens,", history.size()),
        Quoted(model.name()), model.context());
  }
  CheckIds(*own, model.network().vocabulary, "token id", "the vocabulary");
  history.insert(history.end(), own->begin(), own->end());
  if (history.empty()) FailArgument("the prompt is empty");
  return in_reasoning;
}

}  // namespace

PreparedPrompt::PreparedPrompt(MemoryManager& memory, const Model& model, const GenerateRequest& request,
                               const std::optional<ConversationFile>& earlier)
    : heap(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0)) {
  if (earlier) ReadConversation(*earlier, model, tokens_);
  const bool in_reasoning = AppendPrompt(request, model, tokens_);
  terms_.emplace(request, model, std::ssize(tokens_));
  terms_->in_reasoning = in_reasoning;
  terms_->end_tokens = FindEndTokens(request, model, &heap);
  grammar_ = GrammarSourceOf(model, request, *terms_, memory, heap);
  if (grammar_) terms_->grammar = Digest().With(grammar_->ebnf).With(grammar_->written);
}

void PreparedPrompt::Size(const JobServices& services, const Model& model, const GenerateRequest& request,
                          int64_t grammar_bytes) {
  const int64_t held = heap.bytes() + kLeastMargin + grammar_bytes;
  if (need_ && need_->Fits(services, model, held)) return;
  const bool unlimited = request.max_tokens ? request.max_tokens == kNoTokenLimit : !request.max_length;
  if ((unlimited || request.open_ended) && terms_->max_tokens > 0) {
    terms_->provided_tokens = std::max<int64_t>(terms_->NextHorizon(services, model, request, held, 0), 1);
  }
  need_ = terms_->RequireFit(services, model, request, held, terms_->provided_tokens);
}

}  // namespace ballast
