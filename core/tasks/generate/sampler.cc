#include "core/tasks/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/error.h"

namespace ballast {
namespace {

// Up to this top_k, the tokens are taken out of the vocabulary, and nothing else passes over it again.
constexpr int64_t kFewTokens = 256;

// SplitMix64's mixing function.
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

void Penalize(std::span<float> logits, std::span<const TokenId> history, double penalty) {
  std::vector<bool> done(logits.size());
  for (const TokenId id : history) {
    if (done[id]) continue;
    done[id] = true;
    logits[id] = static_cast<float>(
        std::clamp(logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty, -1e38, 1e38));
  }
}

void PenalizeNew(std::span<float> logits, std::span<const TokenId> generated, const Sampling& sampling) {
  std::vector<bool> seen(logits.size());
  for (const TokenId id : generated) {
    logits[id] -= static_cast<float>(sampling.frequency_penalty + (seen[id] ? 0 : sampling.presence_penalty));
    seen[id] = true;
  }
}

// The tokens that each kind of penalty counts.
struct Penalized {
  Penalized(std::span<const TokenId> history, int64_t prompt_tokens, const Sampling& sampling) {
    const bool windowed = sampling.penalty_window > 0;
    const std::span recent =
        windowed ? history.last(std::min(sampling.penalty_window, std::ssize(history))) : history;
    if (sampling.repetition_penalty != 1) repeated = recent;
    if (sampling.frequency_penalty != 0 || sampling.presence_penalty != 0)
      generated = windowed ? recent : history.subspan(prompt_tokens);
  }

  std::span<const TokenId> repeated;
  std::span<const TokenId> generated;  // They are among those, if there are any.
};

void RequireNumber(float highest) {
  if (!std::isfinite(highest))
    FailFile("the model's logits are not numbers: its weights are damaged, or it needs `state_dtype: f32`");
}

// Applies all that follows top_k, and returns the index at which the chances add up past `draw`, which is
// from 0 to 1. They are added from the likeliest down if it goes `by_rank`, and otherwise in order.
int64_t DrawIndex(std::span<float> values, float highest, const Sampling& sampling, double draw, bool by_rank,
                  float* scratch) {
  const bool reweighs = sampling.temperature_last && (sampling.top_p < 1 || sampling.min_p > 0);
  double total = Weigh(values, highest, reweighs ? 1 : sampling.temperature);
  if (sampling.top_p < 1) {
    // The last that is kept is the first to reach that mass, though it may not pass it.
    total = KeepThrough(values, FindByMass(values, std::nextafter(sampling.top_p * total, 0.0), scratch), 0);
  }
  if (sampling.min_p > 0)
    total = KeepThrough(values, {static_cast<float>(sampling.min_p), std::ssize(values)}, 0);
  if (reweighs) total = Reweigh(values, sampling.temperature);
  if (by_rank) return IndexOf(values, FindByMass(values, draw * total, scratch));
  const int64_t index = IndexAtMass(values, draw * total);
  return index >= 0 ? index : IndexOf(values, {Highest(values)});  // Rounding may leave the sum short.
}

}  // namespace

std::optional<Shortlist> ShortlistFor(int64_t vocabulary, std::span<const TokenId> history,
                                      int64_t prompt_tokens, const Sampling& sampling) {
  const int64_t highest = sampling.temperature == 0 ? 1 : sampling.top_k;
  if (highest < 1 || highest > Shortlist::kMostHighest || highest >= vocabulary) return std::nullopt;
  const Penalized penalized(history, prompt_tokens, sampling);
  const std::span named = penalized.repeated.empty() ? penalized.generated : penalized.repeated;
  if (std::ssize(named) > vocabulary / Shortlist::kVocabularyPerNamed) return std::nullopt;
  return Shortlist{.named = {named.begin(), named.end()}, .highest = highest};
}

void Logprobs::AddScores(std::span<const float> logits, TokenId chosen,
                         std::vector<ScoredToken>& scores) const {
  scores.push_back({chosen, logits[chosen] - shift});
  for (const TokenId id : likeliest) scores.push_back({id, logits[id] - shift});
}

Logprobs FindLogprobs(std::span<const float> logits, int64_t count) {
  const float highest = Highest(logits);
  RequireNumber(highest);
  return {LogSumExp(logits, highest), HighestFew(logits, std::min(count, std::ssize(logits)))};
}

TokenId PickToken(std::span<float> logits, std::span<const TokenId> history, int64_t prompt_tokens,
                  const Sampling& sampling, uint64_t seed, std::span<float> scratch) {
  const Penalized penalized(history, prompt_tokens, sampling);
  if (!penalized.repeated.empty()) Penalize(logits, penalized.repeated, sampling.repetition_penalty);
  if (!penalized.generated.empty()) PenalizeNew(logits, penalized.generated, sampling);
  const float highest = Highest(logits);
  RequireNumber(highest);
  if (sampling.temperature == 0) return static_cast<TokenId>(IndexOf(logits, {highest}));

  const double draw = static_cast<double>(Mix(Mix(seed) + history.size()) >> 11) * 0x1p-53;
  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  if (has_top_k && sampling.top_k <= kFewTokens) {
    const std::vector<TokenId> ids = HighestFew(logits, sampling.top_k);
    std::vector<float> few(ids.size());
    std::ranges::transform(ids, few.begin(), [&](TokenId id) { return logits[id]; });
    return ids[DrawIndex(few, highest, sampling, draw, /*by_rank=*/false, scratch.data())];
  }
  if (has_top_k) KeepThrough(logits, FindByRank(logits, sampling.top_k - 1, scratch.data()), -HUGE_VALF);
  return static_cast<TokenId>(
      DrawIndex(logits, highest, sampling, draw, has_top_k || sampling.top_p < 1, scratch.data()));
}

}  // namespace ballast
