#include "core/tasks/generate/token_picker.h"

#include <algorithm>
#include <cmath>

#include "core/tasks/generate/end_tokens.h"

namespace ballast {

std::vector<PickedToken> TokenPicker::Pick(Sequence& sequence, bool first, const Rows& logits,
                                           std::span<float> scratch) {
  const std::span<const TokenId> draft = sequence.draft();
  std::vector<PickedToken> picks;
  for (int64_t at = 0;; ++at) {
    try {
      picks.push_back(
          PickOne(sequence.TokensWithDraft(at), first, std::span(logits[at], logits.width), scratch));
    } catch (...) {
      picks.push_back({.failure = CurrentError()});
    }
    if (at == std::ssize(draft) || picks.back().token != draft[at] || terms_.EndAt(request_, draft[at]))
      return picks;
    first = first && (model_.tokenizer() == nullptr || model_.tokenizer()->IsSpecial(draft[at]));
  }
}

PickedToken TokenPicker::PickOne(std::span<const TokenId> history, bool first, std::span<float> logits,
                                 std::span<float> scratch) {
  const std::span answer = history.subspan(terms_.prompt_tokens);
  const std::span<const float> given = logits;
  if (NeedsGivenLogits(std::ssize(answer))) {
    // Replies have the logits as the model gave them.
    std::ranges::copy(given, scratch.begin());
    logits = scratch.first(given.size());
    scratch = scratch.subspan(given.size());
  }
  const Logprobs logprobs = request_.logprobs ? FindLogprobs(given, *request_.logprobs) : Logprobs();
  ApplyTokenRules(request_, logits);
  if (terms_.grammar && !grammar_.Apply(answer, first, logits)) return {};
  if (std::ssize(answer) < request_.min_tokens)
    PostponeEnd(terms_.end_tokens, request_.stop_ids, logits, scratch);
  const TokenId token =
      PickToken(logits, history, terms_.prompt_tokens, terms_.sampling, terms_.seed, scratch);

  PickedToken picked{token};
  if (request_.logprobs) logprobs.AddScores(given, token, picked.scores);
  return picked;
}

void TokenPicker::AddShortlist(std::span<const TokenId> history, Batch& batch) const {
  const int64_t generated = std::ssize(history) - terms_.prompt_tokens;
  if (NeedsGivenLogits(generated) || terms_.grammar || !request_.allowed_ids.empty()) return;
  const int64_t vocabulary = model_.network().vocabulary;
  std::optional<Shortlist> shortlist =
      ShortlistFor(vocabulary, history, terms_.prompt_tokens, terms_.sampling);
  if (!shortlist) return;
  std::vector<TokenId>& named = shortlist->named;
  for (const auto& [id, bias] : request_.logit_bias) named.push_back(id);
  if (generated < request_.min_tokens) {
    named.insert(named.end(), terms_.end_tokens.begin(), terms_.end_tokens.end());
    named.insert(named.end(), request_.stop_ids.begin(), request_.stop_ids.end());
  }
  if (std::ssize(named) > vocabulary / Shortlist::kVocabularyPerNamed) return;
  shortlist->row = std::ssize(batch.logit_rows) - 1;
  batch.shortlists.push_back(std::move(*shortlist));
}

// It uses the draw that the pick will use, so the two agree as far as their chances do.
TokenId TokenPicker::Guess(std::span<const TokenId> history, std::span<const float> logits,
                           std::span<float> scratch) const {
  // Models pad their vocabularies to different sizes.
  const std::span own = scratch.first(model_.network().vocabulary);
  std::fill(std::copy_n(logits.begin(), std::min(logits.size(), own.size()), own.begin()), own.end(),
            -HUGE_VALF);
  ApplyTokenRules(request_, own);
  return PickToken(own, history, terms_.prompt_tokens, terms_.sampling, terms_.seed,
                   scratch.subspan(own.size()));
}

}  // namespace ballast
