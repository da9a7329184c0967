#include "core/tasks/generate/generate_job.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/nn/step_size.h"
#include "core/scheduler/batch_lane.h"
#include "core/tasks/generate/answer_grammar.h"
#include "core/tasks/generate/end_tokens.h"
#include "core/tasks/generate/generation.h"
#include "core/tasks/generate/message_ends.h"
#include "core/tasks/generate/prepared_prompt.h"
#include "core/tasks/generate/prompt_scores.h"
#include "core/tasks/generate/sampler.h"
#include "core/tasks/generate/sequence.h"
#include "core/tasks/generate/token_meaning.h"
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
      if (grammar_.compiling()) return Admission::kAwaitsLoad;
      if (admission == Admission::kNeedsRoom) grammar_.Release();
      if (admission == Admission::kStarted) Enter(services_.lanes);
      return admission;
    } catch (...) {
      grammar_.Release();
      throw;
    }
  }

  bool cancellable() const override { return !turn_ || !turn_->saving(); }

 private:
  // What Pick() leaves for Take(), which drops it if the step's state turns out to have been damaged.
  struct Picked {
    std::optional<TokenId> token;
    Logprobs logprobs;
    std::optional<Error> failure;
  };

  Admission TryToStart(bool its_turn) {
    const auto acquire = [&] {
      return AcquireKind(services_.registry, request_.model, ModelKind::kGenerator, opening_);
    };
    const auto plan = [&](const Model& model) { return RecipeFor(model); };
    const auto admit = [&](const Lease& model, const std::unique_ptr<PreparedPrompt>& prepared) {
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

    if (services_.cache.capacity() > 0) key_ = terms_->ResultKey(CacheRoot(*model), request_, prompt);
    if (!key_ || !services_.cache.HasResult(*key_)) {
      StepMemory::Hold hold = services_.lanes.step_memory().Keep(need.step);
      auto sequence = std::make_unique<Sequence>(
          Sequence::Services{services_.memory, services_.pool, services_.cache, &services_.registry},
          Sequence::Setup{model->name(), model->layout(), model->identity(), CacheRoot(*model),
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
    const bool extended = sequence_ ? sequence_->Extend(most_tokens, commit, undo) : FindsRoom(commit);
    if (!extended) return false;
    hold_ = std::move(hold);
    own_bytes_ = need.own;
    terms_->provided_tokens = tokens;
    return true;
  }

  // The reply grows into the margin, so this cannot fail for want of memory. If the margin cannot be made
  // good afterwards, Provide() waits for it. No token ends an answer whose grammar is complete.
  void AddToken(std::optional<TokenId> token) {
    if (token) {
      generation_->AddToken(*token, margin_);
    } else {
      generation_->Stop();
    }
    const int64_t lacking = (generation_->finished() ? 0 : WantedMargin()) - margin_.bytes();
    if (lacking < 0) margin_.Shrink(-lacking);
    if (lacking > 0) FindsRoom([&] { margin_.Grow(lacking); });
  }

  Progress Continue() override {
    while (!sequence_ && !generation_->finished()) {
      if (caller_.Backlogged() || !Provide()) return Progress::kAwaitsOthers;
      const int64_t next = generation_->generated_tokens();
      AddToken(next < std::ssize(replay_) ? std::optional(replay_[next]) : std::nullopt);
      if (!generation_->finished()) SendPiece();
    }
    if (!generation_->finished())
      return sequence_->Fetch() && Provide() ? Progress::kWantsStep : Progress::kAwaitsOthers;
    // The last reply acknowledges the turn, so it waits until that is on disk.
    if (turn_ && !saved_ && !SaveTurn()) return Progress::kAwaitsOthers;
    // So that states too large for the cache come no faster than the disk takes them.
    if (turn_ && services_.states.IsLeaving(turn_->name())) return Progress::kAwaitsOthers;
    if (key_ && sequence_) {
      services_.cache.AddResult(*key_, model_->identity(), sequence_->tokens().subspan(terms_->prompt_tokens),
                                logits_, ActivationCache::Entry::kMayEvict);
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
    if (!sequence_->Join(tokens, batch)) return false;
    if (scores_) scores_->Join(batch);
    logit_row_ = std::ssize(batch.logit_rows);
    const bool reaches_end = sequence_->pending() == 0;
    if (reaches_end) batch.logit_rows.push_back(static_cast<int32_t>(batch.ids.size() - 1));
    batch.more_to_come =
        batch.more_to_come || !reaches_end || generation_->generated_tokens() + 1 < terms_->max_tokens;
    return true;
  }

  void Settle() override { sequence_->Restore(); }

  bool WantsToken() const { return sequence_->pending() == 0 && terms_->max_tokens > 0; }
  bool picks() const override { return scores_ || WantsToken(); }

  void Pick(const StepResult& result, std::span<float> scratch) override {
    try {
      if (scores_) scores_->Score(sequence_->tokens(), result.rows);
      if (!WantsToken()) return;
      std::span logits(result.rows[logit_row_], result.rows.width);
      if (request_.logprobs) picked_.logprobs = FindLogprobs(logits, *request_.logprobs);
      if (request_.logprobs || (request_.want_logits && generation_->generated_tokens() == 0)) {
        // Take() reports the logits as the model gave them.
        std::ranges::copy(logits, scratch.begin());
        logits = scratch.first(logits.size());
        scratch = scratch.subspan(logits.size());
      }
      ApplyTokenRules(request_, logits);
      const std::span answer = sequence_->tokens().subspan(terms_->prompt_tokens);
      if (terms_->grammar && !grammar_.Apply(answer, generation_->nothing_decoded(), logits)) return;
      if (generation_->generated_tokens() < request_.min_tokens)
        PostponeEnd(terms_->end_tokens, request_.stop_ids, logits, scratch);
      picked_.token = PickToken(logits, sequence_->tokens(), terms_->prompt_tokens, terms_->sampling,
                                terms_->seed, scratch);
    } catch (...) {
      picked_.failure = CurrentError();
    }
  }

  void Take(const Batch& /*batch*/, const StepResult& result) override {
    const Picked picked = std::exchange(picked_, {});
    sequence_->EndStep();
    if (sequence_->state().size() == 0) return;  // It was damaged, and starts over.
    TracePrompt(sequence_->state().size(), sequence_->cached_tokens());
    services_.advisor.Review(caller_, *model_, {.length = length()});
    if (picked.failure) throw Error(*picked.failure);
    if (scores_) scores_->Keep();
    if (sequence_->pending() > 0) return;
    if (scores_) prompt_logprobs_ = scores_->Finish();
    scores_.reset();
    const std::span logits(result.rows[logit_row_], result.rows.width);
    if (generation_->generated_tokens() == 0) {
      if (key_ && request_.want_logits) logits_.assign(logits.begin(), logits.end());
      generation_->Begin(logits, sequence_->cached_tokens());
    }
    if (generation_->finished()) return;
    if (picked.token) sequence_->Append(*picked.token);
    if (picked.token && request_.logprobs) generation_->AddLogprobs(*picked.token, logits, picked.logprobs);
    AddToken(picked.token);
    if (!generation_->finished()) SendPiece();
  }

  JobServices services_;
  GenerateRequest request_;
  std::function<void(GeneratedPiece)> send_;
  Registry::Pending opening_;
  KeptInput<PreparedPrompt> prepared_{services_, caller_};
  std::optional<GenerationTerms> terms_;
  AnswerGrammar grammar_{services_};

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
  Picked picked_;
  int64_t traced_tokens_ = 0;  // Of the prompt.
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
