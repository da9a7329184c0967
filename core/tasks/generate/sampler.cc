#include "core/tasks/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/error.h"

namespace ballast {
namespace {

struct Candidate {
  float weight;  // Its probability over the likeliest token's.
  TokenId id;
};

bool Likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

// SplitMix64's mixing function.
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

double Total(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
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

// The `count` highest logits, as weights. Most fail one comparison, and are never stored.
std::vector<Candidate> Highest(std::span<const float> logits, int64_t count) {
  std::vector<Candidate> kept(count);
  for (TokenId id = 0; id < count; ++id) kept[id] = {logits[id], id};
  if (count == std::ssize(logits)) return kept;
  std::ranges::make_heap(kept, Likelier);
  for (auto id = static_cast<TokenId>(count); id < std::ssize(logits); ++id) {
    if (logits[id] <= kept.front().weight) continue;
    std::ranges::pop_heap(kept, Likelier);
    kept.back() = {logits[id], id};
    std::ranges::push_heap(kept, Likelier);
  }
  std::ranges::sort_heap(kept, Likelier);
  return kept;
}

void KeepNucleus(std::vector<Candidate>& candidates, double top_p) {
  const double total = Total(candidates);
  // Tokens under this weight cannot add up to the tail that is cut, so they need no sorting.
  const double least = std::min(1.0, (1 - top_p) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::sort(candidates, Likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < top_p * total; ++kept)
    sum += candidates[kept].weight;
  candidates.resize(kept);
}

}  // namespace

std::vector<TokenId> ToLogprobs(std::span<float> logits, int64_t count) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto shift = static_cast<float>(highest + std::log(total));
  for (float& logit : logits) logit -= shift;
  std::vector<Candidate> best =
      count == 0 ? std::vector<Candidate>() : Highest(logits, std::min(count, std::ssize(logits)));
  std::ranges::stable_sort(best, Likelier);
  std::vector<TokenId> ids(best.size());
  std::ranges::transform(best, ids.begin(), &Candidate::id);
  return ids;
}

TokenId PickToken(std::span<float> logits, std::span<const TokenId> history, int64_t prompt_tokens,
                  const Sampling& sampling, uint64_t seed) {
  const bool windowed = sampling.penalty_window > 0;
  const std::span recent =
      windowed ? history.last(std::min(sampling.penalty_window, std::ssize(history))) : history;
  if (sampling.repetition_penalty != 1) Penalize(logits, recent, sampling.repetition_penalty);
  if (sampling.frequency_penalty != 0 || sampling.presence_penalty != 0)
    PenalizeNew(logits, windowed ? recent : history.subspan(prompt_tokens), sampling);
  TokenId best = 0;
  float highest = logits[0];
  for (TokenId id = 1; id < std::ssize(logits); ++id) {
    if (logits[id] <= highest) continue;
    highest = logits[id];
    best = id;
    if (std::isnan(highest)) break;
  }
  if (!std::isfinite(highest) || std::isnan(logits[0])) {
    FailFile("the model's logits are not numbers: its weights are damaged, or it needs `state_dtype: f32`");
  }
  if (sampling.temperature == 0) return best;

  std::vector<Candidate> candidates =
      Highest(logits, sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(logits)) : std::ssize(logits));
  const auto weigh = [&](double temperature) {
    for (Candidate& candidate : candidates)
      candidate.weight =
          std::exp(static_cast<float>(std::max(-1e3, (logits[candidate.id] - highest) / temperature)));
  };
  weigh(sampling.temperature_last ? 1 : sampling.temperature);
  if (sampling.top_p < 1) KeepNucleus(candidates, sampling.top_p);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < sampling.min_p; });
  if (sampling.temperature_last) weigh(sampling.temperature);

  double left = static_cast<double>(Mix(Mix(seed) + history.size()) >> 11) * 0x1p-53 * Total(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return best;
}

}  // namespace ballast
