#include "core/tasks/generate/answer_grammar.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/estimate/footprint.h"
#include "core/grammar/constraint_grammar.h"
#include "core/grammar/reply_grammar.h"
#include "core/kernels/sampling.h"
#include "core/os/thread_time.h"
#include "core/tasks/input_bytes.h"

namespace ballast {
namespace {

// A mask mostly takes microseconds, and the whole batch waits for it. So an answer's masks may take this much
// of a core's time for each token, and run ahead of that by no more than the second amount.
constexpr auto kMaskTimePerToken = std::chrono::milliseconds(50);
constexpr auto kMostMaskTimeOwed = std::chrono::seconds(1);
constexpr int64_t kMaskChargeStep = 64 * kKiB;
constexpr int64_t kMostMaskOverdraft = 32 * kMiB;

[[noreturn]] void FailAmbiguous(std::string_view what, int64_t tokens) {
  FailArgument(
      "after {} tokens, the answer fits its grammar in so many ways that following them takes too much {}; "
      "give a schema or a pattern whose alternatives and repeats overlap less",
      tokens, what);
}

}  // namespace

std::optional<GrammarSource> GrammarSourceOf(const Model& model, const GenerateRequest& request,
                                             const GenerationTerms& terms, MemoryManager& memory,
                                             MeteredResource& heap) {
  const bool needed =
      request.chat ? NeedsGrammar(*request.chat, request.constraint, &heap) : request.constraint.has_value();
  if (!needed) return std::nullopt;
  TokenizerOf(model);
  MeteredResource writing(memory.Reserve(Purpose::kRequests, Lifetime::kRequest,
                                         GrammarWritingBytes(GrammarInputBytes(request))));
  GrammarSource source;
  if (request.chat) {
    source = ReplyGrammar(model.chat(), *request.chat, request.constraint, request.single_tool_call,
                          terms.reply.opening, writing);
  } else if (request.constraint) {
    source.ebnf = ConstraintGrammar(*request.constraint, [&](int64_t bytes) { writing.Add(bytes); });
  }
  heap.Add(static_cast<int64_t>(source.ebnf.capacity() + source.written.capacity()));
  return source;
}

int64_t AnswerGrammar::LeastBytes(const Model& model) {
  const int64_t tokens = model.network().vocabulary;
  return GrammarVocabularyBytes(tokens) + MaskRoom(tokens, 0);
}

bool AnswerGrammar::Obtain(const Lease& model, std::string_view owner, const GrammarSource& source,
                           const GenerateRequest& request, const GenerationTerms& terms) {
  // The model's files may have changed since the last try.
  hold_ = std::make_unique<GrammarCache::Hold>(cache_, model, owner, source.ebnf);
  if (!hold_->ready()) return false;
  hold_->grammar();
  rules_ = {request.chat ? &model->chat().DialectFor(*request.chat) : nullptr, source.written,
            request.ignore_eos ? std::vector<TokenId>() : terms.end_tokens, request.stop_ids};
  room_ = memory_.Commit(Lifetime::kRequest, 0);
  return true;
}

void AnswerGrammar::Release() {
  room_ = {};
  rules_ = {};
  hold_ = nullptr;
}

int64_t AnswerGrammar::wanted_room() const {
  if (!hold_) return 0;
  const int64_t history = masks_ ? tally_.bytes() : std::ssize(rules_.written) * kMaskBytesPerTextByte;
  return std::max(room(), MaskRoom(hold_->grammar().vocabulary.size, history));
}

void AnswerGrammar::SetRoom(int64_t bytes) {
  if (bytes > room()) room_.Grow(bytes - room());
  room_.Shrink(room() - bytes);
}

// A step's threads cannot wait for memory to be taken from others, so past its room it takes only what is
// free.
int64_t AnswerGrammar::Cover(int64_t bytes) {
  const int64_t total = RoundUp(bytes, kMaskChargeStep);
  if (const int64_t lacking = total - room(); lacking > 0) {
    if (overdrawn_ + lacking > kMostMaskOverdraft) FailAmbiguous("memory", accepted_);
    std::optional<Commitment> more = memory_.TryCommit(Lifetime::kRequest, lacking, /*displace=*/false);
    if (!more) {
      memory_.Refuse(/*may_wait=*/true, "following the answer's grammar, at the most,",
                     MaskRoom(0, kMostMaskOverdraft), room(), "give a simpler schema or pattern, or ");
    }
    overdrafts_.push_back(std::move(*more));
    overdrawn_ += lacking;
  }
  charges_.push_back(memory_.Charge(Purpose::kRequests, total - charged_));
  return charged_ = total;
}

bool AnswerGrammar::Apply(std::span<const TokenId> answer, bool first, std::span<float> logits) {
  const Clock::duration begun = ThreadTime();
  const auto owed = [&] { return time_owed_ + ThreadTime() - begun - kMaskTimePerToken; };
  const auto check = [&](int64_t /*stack_bytes*/) {
    if (owed() > kMostMaskTimeOwed) FailAmbiguous("time", accepted_);
  };
  tally_.Run({[this](int64_t bytes) { return Cover(bytes); }, check}, [&] {
    if (!masks_) masks_.emplace(hold_->grammar(), rules_);
    // A token that was picked in a step that is run again never gets here.
    if (accepted_ < std::ssize(answer)) masks_->Accept(answer[accepted_++], next_is_first_);
    masks_->Apply(logits, first);
  });
  next_is_first_ = first;
  check(0);
  time_owed_ = std::max(owed(), Clock::duration());

  if (Highest(logits) != -HUGE_VALF) return true;
  if (masks_->whole()) return false;
  FailArgument(
      "after {} tokens, no token that the model has and the request allows can go on with the answer's "
      "grammar; widen allowed_token_ids, or ask for text that the model's tokenizer can write",
      answer.size());
}

}  // namespace ballast
