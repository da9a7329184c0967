#include "core/tasks/generate/generation.h"

#include <algorithm>
#include <utility>

#include "core/estimate/footprint.h"

namespace ballast {

namespace {

// With its copies on the way out.
int64_t KeptBytes(const GeneratedPiece& piece) {
  size_t bytes = kKiB + kReplyCopies * ((piece.text ? piece.text->size() : 0) + piece.reasoning.size()) +
                 8 * piece.ids.size();
  for (const ToolCall& call : piece.tool_calls)
    bytes += kKiB + kReplyCopies * (call.name.size() + call.arguments.size());
  for (const PositionLogprobs& position : piece.logprobs)
    bytes += (position.likeliest.size() + 2) * 2 * sizeof(TokenLogprob);
  return static_cast<int64_t>(bytes);
}

TextStream TextStreamFor(const Model& model, const GenerateRequest& request, const GenerationTerms& terms) {
  std::vector<std::string> stops = terms.stops;
  std::erase_if(stops,
                [&](const std::string& stop) { return std::ranges::count(terms.reply.stops, stop) > 0; });
  // A grammar says where the spaces go, and a call's arguments stay as they are written.
  const bool cleans_spaces =
      !request.chat && !terms.grammar && model.tokenizer() != nullptr && model.tokenizer()->cleans_spaces();
  return TextStream(std::move(stops), cleans_spaces);
}

}  // namespace

Generation::Generation(const Model& model, const GenerateRequest& request, const GenerationTerms& terms,
                       std::span<const TokenId> prompt, Reservation& charge, MemoryManager& memory)
    : model_(model),
      request_(request),
      terms_(terms),
      charge_(charge),
      text_(TextStreamFor(model, request, terms)),
      heap_(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0)) {
  if (const int64_t bytes = UnsentPiecesBytes(request); bytes > 0)
    unsent_ = std::make_shared<Reservation>(charge.Split(bytes, Lifetime::kRequest));
  piece_.version = model.folder().version;
  piece_.prompt_tokens = std::ssize(prompt);
  if (request.want_prompt_ids) piece_.prompt_ids.assign(prompt.begin(), prompt.end());
  if (const Tokenizer* tokenizer = model.tokenizer()) {
    piece_.text = "";
    nothing_decoded_ = std::ranges::all_of(prompt, [&](TokenId id) { return tokenizer->IsSpecial(id); });
  }
  if (request.echo && piece_.text) Echo(prompt);
  if (!request.chat) return;
  // A reply is a text of its own, with no space at its start, unless that has been written for it.
  nothing_decoded_ = !model.chat().ContinuesReply(*request.chat);
  parser_.emplace(terms.reply, &parser_heap_);
}

void* Generation::ParserHeap::do_allocate(size_t bytes, size_t alignment) {
  owner_.SpendMargin();
  return owner_.heap_.allocate(bytes, alignment);
}

void Generation::ParserHeap::do_deallocate(void* data, size_t bytes, size_t alignment) {
  owner_.heap_.deallocate(data, bytes, alignment);
}

void Generation::SpendMargin() {
  if (margin_ != nullptr) margin_->Shrink(margin_->bytes());
}

void Generation::CoverMore(int64_t bytes) {
  SpendMargin();
  Reservation& reply = unsent_ ? *unsent_ : charge_;
  reply.Grow(kReplyCopies * bytes);
}

void Generation::Echo(std::span<const TokenId> prompt) {
  const auto add = [&, covered = std::ssize(prompt) * kTextBytesPerToken](std::string_view text) {
    const int64_t beyond = std::ssize(*piece_.text) + std::ssize(text) - covered;
    if (beyond > 0) CoverMore(std::min(beyond, std::ssize(text)));
    *piece_.text += text;
  };
  if (request_.text) {
    add(*request_.text);
    return;
  }
  TextStream text({}, model_.tokenizer()->cleans_spaces());
  bool first = true;
  for (const TokenId id : prompt) {
    add(text.Add(model_.tokenizer()->Decode(id, first)));
    first = first && model_.tokenizer()->IsSpecial(id);
  }
  add(text.Finish());
}

std::string Generation::BytesOf(TokenId token) const {
  const Tokenizer& tokenizer = *model_.tokenizer();
  const bool marks = parser_ && terms_.reply.dialect.IsMark(tokenizer.Spelling(token));
  return marks ? std::string(tokenizer.Spelling(token)) : tokenizer.Decode(token, nothing_decoded_);
}

void Generation::AddLogprobs(std::span<const ScoredToken> scores) {
  const Tokenizer* tokenizer = model_.tokenizer();
  const auto entry = [&](const ScoredToken& token) {
    const TokenId id = token.id;
    return TokenLogprob{id, token.logprob,
                        tokenizer == nullptr       ? ""
                        : tokenizer->IsSpecial(id) ? std::string(tokenizer->Spelling(id))
                                                   : BytesOf(id)};
  };
  PositionLogprobs& position = piece_.logprobs.emplace_back(PositionLogprobs{entry(scores[0])});
  position.likeliest.reserve(scores.size() - 1);
  for (const ScoredToken& token : scores.subspan(1)) position.likeliest.push_back(entry(token));
}

void Generation::Begin(std::span<const float> logits, int64_t cached_tokens) {
  if (request_.want_logits) piece_.logits.assign(logits.begin(), logits.end());
  piece_.cached_tokens = cached_tokens;
  if (terms_.max_tokens == 0) Finish(terms_.at_max_tokens);
}

void Generation::AddToken(TokenId token, Commitment& margin) {
  margin_ = &margin;
  piece_.ids.push_back(token);
  if (++piece_.generated_tokens == 1) piece_.first_token_time = Clock::now();
  if (const std::optional<FinishReason> reason = terms_.EndAt(request_, token)) {
    // It has no text. But whoever scores a prompt takes the last position to be the new token's.
    if (request_.logprobs && !request_.prompt_logprobs) piece_.logprobs.pop_back();
    Finish(*reason);
    return;
  }
  if (const Tokenizer* tokenizer = model_.tokenizer()) {
    const bool too_short = piece_.generated_tokens <= request_.min_tokens;
    text_.IgnoreStops(too_short);
    if (parser_) parser_->IgnoreStops(too_short);
    const bool was_reasoning = parser_ && parser_->in_reasoning();
    const size_t reasoning_before = piece_.reasoning.size();
    const std::string bytes = BytesOf(token);
    const bool hidden = bytes.empty() && tokenizer->IsSpecial(token);
    AddText(hidden ? text_.AddSpecial(tokenizer->Spelling(token)) : text_.Add(bytes));
    if (was_reasoning || (parser_ && parser_->in_reasoning()) || piece_.reasoning.size() > reasoning_before)
      ++piece_.reasoning_tokens;
    nothing_decoded_ = nothing_decoded_ && tokenizer->IsSpecial(token);
  }
  if (text_.stopped() || (parser_ && parser_->ended())) {
    Finish(FinishReason::kStop);
  } else if (piece_.generated_tokens == terms_.max_tokens) {
    Finish(terms_.at_max_tokens);
  }
}

void Generation::Finish(FinishReason reason) {
  AddText(text_.Finish(), true);
  piece_.stop_text = parser_ && !parser_->stop_text().empty() ? parser_->stop_text() : text_.stop();
  // The parser may find a stop string in text that it had been holding back.
  if (!piece_.stop_text.empty()) reason = FinishReason::kStop;
  const bool ended = reason == FinishReason::kEos || reason == FinishReason::kStop;
  finish_ = ended && parser_ && parser_->calls() > 0 ? FinishReason::kToolCalls : reason;
}

void Generation::AddText(const std::string& text, bool last) {
  if (!piece_.text) return;
  text_bytes_ += std::ssize(text);
  const int64_t beyond = text_bytes_ - terms_.provided_tokens * kTextBytesPerToken;
  if (beyond > 0 && (!request_.stream || request_.keeps_text)) CoverMore(std::min(beyond, std::ssize(text)));
  if (!parser_) {
    *piece_.text += text;
    return;
  }
  ReplyParts parts;
  parser_->Add(text, parts);
  if (last) parser_->Finish(parts);
  AddParts(std::move(parts), std::ssize(text));
}

void Generation::AddParts(ReplyParts parts, int64_t read) {
  if (request_.stream) {
    // What the parser has held back, such as text that looked like a call, comes out all at once.
    int64_t bytes = std::ssize(parts.content) + std::ssize(parts.reasoning);
    for (const CallDelta& delta : parts.call_deltas) bytes += std::ssize(delta.arguments);
    if (bytes > read + 16 * kTextBytesPerToken) CoverMore(bytes - read);
    std::ranges::move(parts.call_deltas, std::back_inserter(piece_.call_deltas));
  }
  *piece_.text += parts.content;
  piece_.reasoning += parts.reasoning;
  for (ToolCall& call : parts.tool_calls) {
    CoverMore(256 + std::ssize(call.name) + std::ssize(call.arguments));
    piece_.tool_calls.push_back(std::move(call));
  }
}

std::optional<GeneratedPiece> Generation::TakePiece() {
  if (!finish_ && (!request_.stream || piece_.ids.empty())) return std::nullopt;
  GeneratedPiece piece = std::move(piece_);
  piece.finish = finish_;
  piece.charge = unsent_;
  // A whole reply may be kept until requests that are still queued have ended, so its lifetime is one that
  // the scheduler does not wait for.
  if (request_.keeps_pieces && !request_.stream) {
    piece.charge = std::make_shared<Reservation>(
        charge_.Split(std::min(KeptBytes(piece), charge_.bytes()), Lifetime::kModel));
  }
  piece_ = {.text = piece.text ? std::optional("") : std::nullopt,
            .version = piece.version,
            .prompt_tokens = piece.prompt_tokens,
            .cached_tokens = piece.cached_tokens,
            .generated_tokens = piece.generated_tokens,
            .first_token_time = piece.first_token_time,
            .reasoning_tokens = piece.reasoning_tokens};
  return piece;
}

}  // namespace ballast
