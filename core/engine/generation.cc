#include "core/engine/generation.h"

#include <algorithm>
#include <utility>

namespace ballast {

Generation::Generation(const Model& model, const GenerateRequest& request, const GenerationTerms& terms,
                       std::span<const TokenId> prompt, Reservation& charge)
    : model_(model), request_(request), terms_(terms), charge_(charge), text_(terms.stops) {
  piece_.version = model.folder().version;
  piece_.prompt_tokens = std::ssize(prompt);
  if (request.want_prompt_ids) piece_.prompt_ids.assign(prompt.begin(), prompt.end());
  if (const Tokenizer* tokenizer = model.tokenizer()) {
    piece_.text = "";
    nothing_decoded_ = std::ranges::all_of(prompt, [&](TokenId id) { return tokenizer->IsSpecial(id); });
  }
}

void Generation::Begin(std::span<const float> logits, int64_t cached_tokens) {
  if (request_.want_logits) piece_.logits.assign(logits.begin(), logits.end());
  piece_.cached_tokens = cached_tokens;
  if (terms_.max_tokens == 0) Finish(terms_.at_max_tokens);
}

void Generation::AddToken(TokenId token) {
  piece_.ids.push_back(token);
  if (++piece_.generated_tokens == 1) piece_.first_token_time = Clock::now();
  if (!request_.ignore_eos && std::ranges::count(model_.defaults().end_tokens, token) > 0) {
    Finish(FinishReason::kEos);
    return;
  }
  if (const Tokenizer* tokenizer = model_.tokenizer()) {
    AddText(text_.Add(tokenizer->Decode(token, nothing_decoded_)));
    nothing_decoded_ = nothing_decoded_ && tokenizer->IsSpecial(token);
  }
  if (text_.stopped() || piece_.generated_tokens == terms_.max_tokens)
    Finish(text_.stopped() ? FinishReason::kStop : terms_.at_max_tokens);
}

void Generation::Finish(FinishReason reason) {
  finish_ = reason;
  AddText(text_.Finish());
}

void Generation::AddText(const std::string& text) {
  if (!piece_.text) return;
  const int64_t beyond = std::ssize(*piece_.text) + std::ssize(text) - terms_.max_tokens * kTextBytesPerToken;
  if (beyond > 0 && !request_.stream) charge_.Grow(kReplyCopies * std::min(beyond, std::ssize(text)));
  *piece_.text += text;
}

std::optional<GeneratedPiece> Generation::TakePiece() {
  if (!finish_ && (!request_.stream || piece_.ids.empty())) return std::nullopt;
  GeneratedPiece piece = std::move(piece_);
  piece.finish = finish_;
  piece_ = {.text = piece.text ? std::optional("") : std::nullopt,
            .version = piece.version,
            .prompt_tokens = piece.prompt_tokens,
            .cached_tokens = piece.cached_tokens,
            .generated_tokens = piece.generated_tokens,
            .first_token_time = piece.first_token_time};
  return piece;
}

}  // namespace ballast
