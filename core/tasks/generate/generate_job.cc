#include "core/tasks/generate/generate_job.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/nn/step_size.h"
#include "core/scheduler/batch_lane.h"
#include "core/tasks/generate/answer_drafts.h"
#include "core/tasks/generate/answer_grammar.h"
#include "core/tasks/generate/generation.h"
#include "core/tasks/generate/message_ends.h"
#include "core/tasks/generate/prepared_prompt.h"
#include "core/tasks/generate/prompt_scores.h"
#include "core/tasks/generate/sequence.h"
#include "core/tasks/generate/token_meaning.h"
#include "core/tasks/generate/token_picker.h"
#include "core/tasks/input_bytes.h"
#include "core/tasks/kept_input.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

class GenerateJob final : public BatchedJob {
 public:
  GenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
              std::function<void(GeneratedPiece)> send)
      : BatchedJob(caller), services_(services), request_(std::move(request)), send_(std::move(send)) {}

  Admission Start(bool its_turn) override {
    if (request_.conversation && !turn_)
      turn_.emplace(services_.conversations, ConversationName{request_.model.name, request_.conversation->id,
                                                              std::string(caller_.owner())});
    if (turn_ && !turn_->first()) return Admission::kAwaitsOthers;
    if (grammar_.compiling()) return Admission::kAwaitsLoad;
    try {
      const Admission admission = TryToStart(its_turn);
      if (grammar_.compiling() || (admission == Admission::kNeedsRoom && drafts_.opening()))
        return Admission::kAwaitsLoad;
      if (admission == Admission::kNeedsRoom) LetGo();
      if (admission == Admission::kStarted) Enter(services_.lanes);
      return admission;
    } catch (...) {
      LetGo();
      throw;
    }
  }

  bool cancellable() const override { return !turn_ || !turn_->saving(); }

 private:
  // A request that has not started holds nothing.
  void LetGo() {
    grammar_.Release();
    drafts_.ReleaseModel();
  }

  Admission TryToStart(bool its_turn) {
    const auto acquire = [&] {
      return AcquireKind(services_.registry, request_.model, ModelKind::kGenerator, opening_);
    };
    const auto plan = [&](const Model& model) { return RecipeFor(model); };
    const auto admit = [&](const Lease& model, const std::unique_ptr<PreparedPrompt>& prepared) {
      if (prepared->terms().max_tokens > 1 && !drafts_.Open(*model, caller_.owner())) return false;
      if (const std::optional<GrammarSource>& source = prepared->grammar()) {
        Size(*model, *prepared, AnswerGrammar::LeastBytes(*model));
        if (!grammar_.Obtain(model, caller_.owner(), *source, request_, prepared->terms())) return false;
      }
      Size(*model, *prepared, grammar_.held_bytes());
      return its_turn && Admit(model, *prepared);
    };
    return prepared_.Try(acquire, plan, admit);
  }

  KeptInput<PreparedPrompt>::Recipe RecipeFor(const Model& model) const {
    std::optional<ConversationFile> earlier;
    if (turn_ && !request_.conversation->start) earlier = turn_->Open();
    return {InputBytes(request_) + (earlier ? earlier->size : 0), [this, &model, earlier] {
              return std::make_unique<PreparedPrompt>(services_.memory, model, request_, earlier);
            }};
  }

  void Size(const Model& model, PreparedPrompt& prepared, int64_t grammar_bytes) {
    prepared.Size(services_, model, request_, grammar_bytes);
    const GenerationTerms& terms = prepared.terms();
    const GenerationNeed& need = prepared.need();
    demand_ = DemandOf(services_, model, need.step, need.own + grammar_bytes,
                       CeilDiv(terms.prompt_tokens, kStepTokens) + terms.max_tokens);
    demand_.bytes += std::min(need.state_bytes, demand_.room / 2);  // As the pool counts a long one.
  }

  // Takes all that it holds, or nothing.
  bool Admit(const Lease& model, const PreparedPrompt& prepared) {
    const std::span<const TokenId> prompt = prepared.tokens();
    const GenerationNeed& need = prepared.need();
    terms_ = prepared.terms();
    const int64_t most_tokens = std::ssize(prompt) + terms_->provided_tokens;
    auto charge = std::make_shared<Reservation>(
        services_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, need.own));
    Commitment margin = services_.memory.Commit(Lifetime::kRequest, kLeastMargin);
    grammar_.SetRoom(grammar_.wanted_room());
    if (turn_ && !request_.conversation->end) turn_->Prepare(most_tokens);

    const Digest root = model->CacheRoot(caller_.owner());
    if (services_.cache.capacity() > 0) key_ = terms_->ResultKey(root, request_, prompt);
    if (!key_ || !services_.cache.HasResult(*key_)) {
      StepMemory::Hold hold = services_.lanes.step_memory().Keep(need.step);
      auto sequence = std::make_unique<Sequence>(
          Sequence::Services{services_.memory, services_.pool, services_.cache, &services_.registry},
          Sequence::Setup{model->name(), model->layout(), model->identity(), root,
                          model->network().short_context},
          prompt, most_tokens, FindMessageEnds(*model, request_, prompt));
      if (!services_.pool.Sustainable(&services_.registry)) return false;
      hold_ = std::move(hold);
      sequence_ = std::move(sequence);
    }
    model_ = model;
    charge_ = std::move(charge);
    own_bytes_ = need.own;
    margin_ = std::move(margin);
    caller_.HoldReply(charge_);
    generation_.emplace(*model, request_, *terms_, prompt, *charge_, services_.memory);
    picker_.emplace(*model, request_, *terms_, grammar_);
    if (request_.prompt_logprobs) scores_.emplace(*model, request_, prompt, *charge_);
    caller_.trace().AddPrompt(terms_->prompt_tokens);

    if (const CachedResult* result = key_ ? services_.cache.FindResult(*key_) : nullptr) {
      replay_ = result->ids;
      generation_->Begin(result->values, std::ssize(prompt));
      TracePrompt(terms_->prompt_tokens, terms_->prompt_tokens);
      return true;
    }
    if (turn_ && !request_.conversation->start) {
      if (std::optional<SequenceState> state = services_.states.Take(turn_->name(), model->identity()))
        sequence_->Resume(std::move(*state));
    }
    if (terms_->max_tokens == 0 && !request_.want_logits && !scores_)
      generation_->Begin({}, sequence_->cached_tokens());
    return true;
  }

  // The sequence's first `done` tokens have their state. Those that are computed again count only once.
  void TracePrompt(int64_t done, int64_t cached) {
    const int64_t more = std::min(done, terms_->prompt_tokens) - traced_tokens_;
    if (more <= 0) return;
    const int64_t more_cached = std::clamp<int64_t>(cached - traced_cached_, 0, more);
    caller_.trace().AdvancePrompt(more, more_cached);
    traced_tokens_ += more;
    traced_cached_ += more_cached;
  }

  // A parser's buffer may double, and a whole tool call is copied into the reply.
  int64_t WantedMargin() const { return kLeastMargin + 8 * generation_->parser_bytes(); }

  // Gets what the next token needs beside its state, here, where it can wait. False while it must.
  bool Provide() {
    const int64_t provided = terms_->provided_tokens;
    const int64_t margin = std::max(WantedMargin(), margin_.bytes());
    const bool at_horizon = generation_->generated_tokens() == provided && provided < terms_->max_tokens;
    if (!at_horizon && margin == margin_.bytes() && grammar_.wanted_room() == grammar_.room()) return true;
    if (Clock::now() < next_try_) return false;

    const int64_t held = margin + grammar_.held_bytes();
    const int64_t tokens =
        at_horizon ? terms_->NextHorizon(services_, *model_, request_, held, provided) : provided;
    if (at_horizon && tokens <= provided) {
      Fail(ErrorCode::kResourceExhausted,
           "the answer of model {} has outgrown memory and disk together, after {} tokens; give max_tokens, "
           "or raise --memory or --disk",
           Quoted(model_->name()), provided);
    }
    const GenerationNeed need = terms_->RequireFit(services_, *model_, request_, held, tokens);
    if (Extend(tokens, need, margin)) return true;
    // A try that fails gives memory back, which wakes the scheduler, so without a pause it would spin.
    next_try_ = Clock::now() + std::chrono::milliseconds(100);
    return false;
  }

  // Raises what it holds to the `need` of that many new tokens, that margin and the room that its grammar
  // wants; or changes nothing.
  bool Extend(int64_t tokens, const GenerationNeed& need, int64_t margin) {
    const int64_t most_tokens = terms_->prompt_tokens + tokens;
    const int64_t old_charge = charge_->bytes();
    const int64_t old_margin = margin_.bytes();
    const int64_t old_room = grammar_.room();
    StepMemory::Hold hold;
    const auto undo = [&] {
      hold = {};
      charge_->Shrink(charge_->bytes() - old_charge);
      margin_.Shrink(margin_.bytes() - old_margin);
      grammar_.SetRoom(old_room);
    };
    const auto commit = [&] {
      try {
        if (turn_ && !request_.conversation->end) turn_->Prepare(most_tokens);
        if (sequence_) hold = services_.lanes.step_memory().Keep(need.step);
        charge_->Grow(need.own - own_bytes_);
        margin_.Grow(margin - old_margin);
        grammar_.SetRoom(grammar_.wanted_room());
      } catch (...) {
        undo();
        throw;
      }
    };
    const auto commit_before_draft = [&] {
      if (FindsRoom(commit)) return;
      drafts_.ReleaseModel();
      commit();
    };
    const bool extended = sequence_ ? sequence_->Extend(most_tokens, commit_before_draft, undo)
                                    : FindsRoom(commit_before_draft);
    if (!extended) return false;
    hold_ = std::move(hold);
    own_bytes_ = need.own;
    terms_->provided_tokens = tokens;
    return true;
  }

  // The reply grows into the margin, so this cannot fail for want of memory. If the margin cannot be made
  // good afterwards, Provide() waits for it. No token ends an answer whose grammar is complete.
  void AddToken(const PickedToken& picked) {
    if (picked.failure) throw Error(*picked.failure);
    if (!picked.scores.empty()) generation_->AddLogprobs(picked.scores);
    if (picked.token) {
      generation_->AddToken(*picked.token, margin_);
    } else {
      generation_->Stop();
    }
    const int64_t lacking = (generation_->finished() ? 0 : WantedMargin()) - margin_.bytes();
    if (lacking < 0) margin_.Shrink(-lacking);
    if (lacking > 0) FindsRoom([&] { margin_.Grow(lacking); });
    if (!generation_->finished()) SendPiece();
  }

  // The next of those that a step has picked, or else that the cache had.
  PickedToken TakeKnownToken() {
    if (!sequence_) {
      const int64_t next = generation_->generated_tokens();
      return {next < std::ssize(replay_) ? std::optional(replay_[next]) : std::nullopt};
    }
    PickedToken picked = std::move(unsent_.front());
    unsent_.pop_front();
    return picked;
  }

  Progress Continue() override {
    while (!generation_->finished() && (!sequence_ || !unsent_.empty())) {
      if (caller_.Backlogged() || !Provide()) return Progress::kAwaitsOthers;
      AddToken(TakeKnownToken());
    }
    if (!generation_->finished())
      return sequence_->Fetch() && Provide() ? Progress::kWantsStep : Progress::kAwaitsOthers;
    // The last reply acknowledges the turn, so it waits until that is on disk.
    if (turn_ && !saved_ && !SaveTurn()) return Progress::kAwaitsOthers;
    // So that states too large for the cache come no faster than the disk takes them.
    if (turn_ && services_.states.IsLeaving(turn_->name())) return Progress::kAwaitsOthers;
    if (key_ && sequence_) {
      services_.cache.AddResult(
          *key_, model_->identity(),
          sequence_->tokens().subspan(terms_->prompt_tokens, generation_->generated_tokens()), logits_,
          ActivationCache::Entry::kMayEvict);
    }
    SendPiece();
    return Progress::kDone;
  }

  bool SaveTurn() {
    const bool ends = request_.conversation->end;
    if (!turn_->saving() && ends) {
      turn_->Delete();
    } else if (!turn_->saving()) {
      turn_->Save(MeaningOf(*model_, sequence_->tokens()), sequence_->tokens());
    }
    if (!turn_->Saved()) return false;
    saved_ = true;
    if (!ends) services_.states.Put(turn_->name(), model_->identity(), sequence_->TakeState());
    return true;
  }

  void SendPiece() {
    std::optional<GeneratedPiece> piece = generation_->TakePiece();
    if (!piece) return;
    piece->prompt_logprobs = std::move(prompt_logprobs_);
    send_(std::move(*piece));
  }

  bool decoding() const override { return sequence_->pending() == 1; }

  int64_t Pending() const override { return sequence_->pending(); }
  int64_t length() const override { return std::ssize(sequence_->tokens()); }
  int64_t Rewind() override { return sequence_->Rewind(); }

  bool scores() const override { return scores_.has_value(); }

  int64_t Offer(int64_t most, bool /*leads*/) override {
    if (scores_) return std::min({sequence_->pending(), most, ScoredStepTokens(*model_)});
    sequence_->Reuse();
    return std::min(sequence_->pending(), most);
  }

  bool Join(int64_t tokens, Batch& batch) override {
    if (!sequence_->Join(tokens, batch)) {
      drafts_.ReleaseModel();
      return false;
    }
    if (scores_) scores_->Join(batch);
    logit_row_ = std::ssize(batch.logit_rows);
    const bool reaches_end = sequence_->pending() == 0;
    if (reaches_end) batch.logit_rows.push_back(static_cast<int32_t>(batch.ids.size() - 1));
    if (reaches_end && model_->device() != kHost) picker_->AddShortlist(sequence_->tokens(), batch);
    batch.more_to_come =
        batch.more_to_come || !reaches_end || generation_->generated_tokens() + 1 < terms_->max_tokens;
    return true;
  }

  void JoinDraft(StepDrafts& drafts) override {
    // A stop string is found only after the step, when a conversation's state could not be cut back to it.
    const int64_t generated = generation_->generated_tokens();
    if (generated == 0 || (turn_ && !terms_->stops.empty())) return;
    const int64_t most = std::min(drafts.most(), terms_->provided_tokens - generated - 1);
    // An answer is taken to go on for about as long again, and a young one for a paragraph.
    constexpr int64_t kParagraphTokens = 128;
    const int64_t expected = std::min(terms_->max_tokens - generated, std::max(generated, kParagraphTokens));
    drafts_.Join(*sequence_, *picker_, drafts, most, expected);
  }

  void Settle() override { sequence_->Restore(); }

  bool WantsToken() const { return sequence_->pending() == 0 && terms_->max_tokens > 0; }
  bool picks() const override { return scores_ || WantsToken(); }

  void Pick(const StepResult& result, std::span<float> scratch) override {
    if (sequence_->state().damaged()) return;
    try {
      if (scores_) scores_->Score(sequence_->tokens(), result.rows);
      if (!WantsToken()) return;
      const Rows logits = result.rows.Slice(logit_row_, 1 + std::ssize(sequence_->draft()));
      picked_ = picker_->Pick(*sequence_, generation_->nothing_decoded(), logits, scratch);
    } catch (...) {
      picked_ = {{.failure = CurrentError()}};
    }
  }

  int64_t accepted() const override { return std::max<int64_t>(std::ssize(picked_) - 1, 0); }

  // Leaves the sequence with all the tokens that the step has picked.
  void EndSequenceStep() {
    const int64_t before = length();
    const int64_t drafted = std::ssize(sequence_->draft());
    sequence_->EndStep(accepted());
    TracePrompt(sequence_->state().size(), sequence_->cached_tokens());
    if (!picked_.empty() && picked_.back().token) sequence_->Append(*picked_.back().token);
    drafts_.EndStep(drafted, accepted(), sequence_->tokens().subspan(before));
    if (drafted > 0) caller_.trace().AddDraft(drafted, accepted());
  }

  void Take(const Batch& /*batch*/, const StepResult& result) override {
    const bool damaged = picked_.empty() && sequence_->state().damaged();
    const bool reached_end = sequence_->pending() == 0;
    const int64_t cached_tokens = sequence_->cached_tokens();
    EndSequenceStep();
    std::ranges::move(std::exchange(picked_, {}), std::back_inserter(unsent_));
    if (damaged) return;  // It starts over.
    services_.advisor.Review(caller_, *model_, {.length = length()});
    if (!unsent_.empty() && unsent_.front().failure) throw Error(*unsent_.front().failure);
    if (scores_) scores_->Keep();
    if (!reached_end) return;
    if (scores_) prompt_logprobs_ = scores_->Finish();
    scores_.reset();
    if (generation_->generated_tokens() == 0) {
      const std::span logits(result.rows[logit_row_], result.rows.width);
      if (key_ && request_.want_logits) logits_.assign(logits.begin(), logits.end());
      generation_->Begin(logits, cached_tokens);
    }
    // Provide() has been called for this one. The others follow in Continue().
    if (!generation_->finished()) AddToken(TakeKnownToken());
  }

  JobServices services_;
  GenerateRequest request_;
  std::function<void(GeneratedPiece)> send_;
  Registry::Pending opening_;
  KeptInput<PreparedPrompt> prepared_{services_, caller_};
  std::optional<GenerationTerms> terms_;
  AnswerGrammar grammar_{services_};
  AnswerDrafts drafts_{services_};

  std::shared_ptr<Reservation> charge_;
  int64_t own_bytes_ = 0;  // The GenerationNeed::own that it has been charged.
  Commitment margin_;      // For what the next token may add to the reply.
  Clock::time_point next_try_;
  StepMemory::Hold hold_;
  std::unique_ptr<Sequence> sequence_;  // Null if the answer is replayed from the cache.
  std::optional<Conversations::Turn> turn_;
  bool saved_ = false;
  std::optional<Generation> generation_;
  std::optional<PromptScores> scores_;                     // Until the prompt has been run.
  std::shared_ptr<const PromptLogprobs> prompt_logprobs_;  // From then until the first piece is sent.
  int64_t logit_row_ = 0;
  std::optional<TokenPicker> picker_;
  std::vector<PickedToken> picked_;  // From Pick() until Take().
  std::deque<PickedToken> unsent_;   // The sequence has them, and the generation has not.
  int64_t traced_tokens_ = 0;        // Of the prompt.
  int64_t traced_cached_ = 0;

  std::optional<Digest> key_;  // Of its result.
  std::vector<TokenId> replay_;
  std::vector<float> logits_;
};

}  // namespace

std::unique_ptr<Job> MakeGenerateJob(const JobServices& services, GenerateRequest request, Caller& caller,
                                     std::function<void(GeneratedPiece)> send) {
  return std::make_unique<GenerateJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
