#include "core/engine/generation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/engine/sampler.h"
#include "core/plan/footprint.h"

namespace ballast {
namespace {

constexpr int64_t kTextBytesPerToken = 16;  // Longer text extends the reservation.
constexpr int64_t kWireIdBytes = 8;

}  // namespace

Generation::Need::Need(const JobServices& services, const Model& model, const GenerateRequest& request,
                       int64_t prompt_tokens, int64_t max_tokens) {
  const Plan& plan = model.plan();
  const int64_t tokens = prompt_tokens + max_tokens;
  const int64_t step_tokens = std::min(prompt_tokens, kStepTokens);
  work = services.executor.BytesFor(model, step_tokens) + SamplerBytes(plan.vocabulary) +
         KvState::PeakBytes(model.state_layout(), plan.Windows(), tokens, step_tokens);
  const int64_t sent = (request.stream ? 0 : max_tokens * (kWireIdBytes + kTextBytesPerToken)) +
                       (request.want_logits ? plan.vocabulary * 4 : 0) +
                       (request.want_prompt_ids ? prompt_tokens * kWireIdBytes : 0);
  reply = tokens * static_cast<int64_t>(sizeof(TokenId)) + kReplyCopies * sent;
}

Generation::Generation(const JobServices& services, Lease model, const GenerateRequest& request,
                       std::span<const TokenId> prompt, Terms terms)
    : services_(services),
      model_(std::move(model)),
      request_(request),
      terms_(std::move(terms)),
      prompt_tokens_(std::ssize(prompt)),
      state_(services.memory, model_->state_layout(), model_->plan().Windows()),
      text_(terms_.stops) {
  const Need need(services, *model_, request, prompt_tokens_, terms_.max_tokens);
  work_ = services.memory.Commit(Tenure::kRequest, need.work);
  reply_charge_ = std::make_shared<Reservation>(
      services.memory.Reserve(Purpose::kRequests, Tenure::kRequest, need.reply));
  tokens_.reserve(prompt_tokens_ + terms_.max_tokens);
  tokens_.assign(prompt.begin(), prompt.end());
  piece_.version = model_->folder().version;
  piece_.prompt_tokens = prompt_tokens_;
  if (request.want_prompt_ids) piece_.prompt_ids = tokens_;
  if (const Tokenizer* tokenizer = model_->tokenizer()) {
    piece_.text = "";
    nothing_decoded_ = std::ranges::all_of(prompt, [&](TokenId id) { return tokenizer->IsSpecial(id); });
  }
}

Generation::~Generation() { model_->weights().paged().Rest(); }

std::optional<GeneratedPiece> Generation::Step() {
  if (terms_.max_tokens == 0 && !request_.want_logits) {
    piece_.finish = terms_.at_max_tokens;
    return std::move(piece_);
  }
  const int64_t first = state_.size();
  const int64_t count = std::min(std::ssize(tokens_) - first, kStepTokens);
  const bool reaches_end = first + count == std::ssize(tokens_);
  Batch batch{.ids = {tokens_.begin() + first, tokens_.begin() + first + count},
              .positions = std::vector<int32_t>(count),
              .segments = {{.count = count, .state = &state_}}};
  std::iota(batch.positions.begin(), batch.positions.end(), first);
  if (reaches_end) batch.logit_rows.push_back(static_cast<int32_t>(count - 1));

  state_.Extend(count);
  const bool looping = !reaches_end || piece_.generated_tokens + 1 < terms_.max_tokens;
  services_.executor.Run(*model_, batch, looping, [&](const Rows& logits) {
    if (reaches_end) TakeLogits(logits);
  });
  if (!reaches_end || !(piece_.finish || request_.stream)) return std::nullopt;
  GeneratedPiece piece = std::move(piece_);
  piece_ = {.text = piece.text ? std::optional("") : std::nullopt,
            .version = piece.version,
            .prompt_tokens = prompt_tokens_,
            .generated_tokens = piece.generated_tokens,
            .first_token_time = piece.first_token_time};
  return piece;
}

void Generation::TakeLogits(const Rows& logits) {
  if (request_.want_logits && piece_.generated_tokens == 0)
    piece_.logits.assign(logits.data, logits.data + logits.width);
  if (terms_.max_tokens > 0) {
    const Reservation sampler = services_.memory.Charge(Purpose::kActivations, SamplerBytes(logits.width));
    AddToken(PickToken(std::span(logits.data, logits.width), tokens_, terms_.sampling, terms_.seed));
  }
  if (!piece_.finish && piece_.generated_tokens == terms_.max_tokens) piece_.finish = terms_.at_max_tokens;
  if (piece_.finish) AddText(text_.Finish());
}

void Generation::AddToken(TokenId token) {
  tokens_.push_back(token);
  piece_.ids.push_back(token);
  if (++piece_.generated_tokens == 1) piece_.first_token_time = Clock::now();
  if (!request_.ignore_eos && std::ranges::count(model_->defaults().end_tokens, token) > 0) {
    piece_.finish = FinishReason::kEos;
  } else if (const Tokenizer* tokenizer = model_->tokenizer()) {
    AddText(text_.Add(tokenizer->Decode(token, nothing_decoded_)));
    nothing_decoded_ = nothing_decoded_ && tokenizer->IsSpecial(token);
    if (text_.stopped()) piece_.finish = FinishReason::kStop;
  }
}

void Generation::AddText(const std::string& text) {
  if (!piece_.text) return;
  const int64_t beyond = std::ssize(*piece_.text) + std::ssize(text) - terms_.max_tokens * kTextBytesPerToken;
  if (beyond > 0 && !request_.stream) reply_charge_->Grow(kReplyCopies * std::min(beyond, std::ssize(text)));
  *piece_.text += text;
}

}  // namespace ballast
