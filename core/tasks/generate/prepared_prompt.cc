#include "core/tasks/generate/prepared_prompt.h"

#include <algorithm>

#include "core/tasks/generate/answer_grammar.h"
#include "core/tasks/generate/end_tokens.h"
#include "core/tasks/generate/token_meaning.h"

namespace ballast {
namespace {

// Adds the request's own tokens to `history`. Returns how the reply is to be read, if it is a chat's.
ReplyRules AppendPrompt(const GenerateRequest& request, const Model& model, MeteredResource& metered,
                        TokenIds& history) {
  const int64_t limit = model.context() - std::ssize(history);
  std::pmr::memory_resource* heap = &metered;
  std::optional<TokenIds> own;
  ReplyRules reply;
  if (request.chat) {
    if (request.conversation)
      FailArgument(
          "a chat has all its messages, and the prefix cache spares their work, so it takes no conversation");
    const Tokenizer& tokenizer = TokenizerOf(model);
    const std::pmr::string text = model.chat().Render(*request.chat, heap);
    reply = ReplyRules::For(*request.chat, model.chat().DialectFor(*request.chat), text, metered);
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
  return reply;
}

// A stop string that holds a special token or a mark is about the reply's structure, and ends it anywhere.
// The others apply only to a chat's content.
bool IsContentStop(std::string_view stop, const Dialect& dialect, const Tokenizer& tokenizer,
                   std::pmr::memory_resource* heap) {
  const auto is_structure = [&](TokenId id) {
    const std::string_view spelling = tokenizer.Spelling(id);
    // A character that the vocabulary lacks becomes a special token too.
    return (tokenizer.IsSpecial(id) || dialect.IsMark(spelling)) && stop.find(spelling) != std::string::npos;
  };
  return !dialect.IsMark(stop) &&
         std::ranges::none_of(tokenizer.EncodeWords(stop, 4 * std::ssize(stop), heap), is_structure);
}

void CompleteReplyRules(const GenerateRequest& request, const Tokenizer& tokenizer, GenerationTerms& terms,
                        std::pmr::memory_resource* heap) {
  ReplyRules& reply = terms.reply;
  reply.single_call = request.single_tool_call;
  reply.constrained = request.constraint && !request.chat->forced_tool;
  // A grammar says where the spaces go.
  reply.cleans_spaces = !terms.grammar && tokenizer.cleans_spaces();
  for (const std::string& stop : terms.stops) {
    if (IsContentStop(stop, reply.dialect, tokenizer, heap)) reply.stops.push_back(stop);
  }
}

}  // namespace

PreparedPrompt::PreparedPrompt(MemoryManager& memory, const Model& model, const GenerateRequest& request,
                               const std::optional<ConversationFile>& earlier)
    : heap(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0)) {
  if (earlier) ReadConversation(*earlier, model, tokens_);
  ReplyRules reply = AppendPrompt(request, model, heap, tokens_);
  terms_.emplace(request, model, std::ssize(tokens_));
  terms_->reply = std::move(reply);
  terms_->end_tokens = FindEndTokens(request, model, &heap);
  grammar_ = GrammarSourceOf(model, request, *terms_, memory, heap);
  if (grammar_) terms_->grammar = Digest().With(grammar_->ebnf).With(grammar_->written);
  if (request.chat) CompleteReplyRules(request, *model.tokenizer(), *terms_, &heap);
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
