#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "core/catalog/generation_defaults.h"

namespace ballast {

// Sampling done plainly, with a sort of the whole vocabulary, and without penalties.
class SortingSampler {
 public:
  struct Candidate {
    float weight;
    TokenId id;
  };

  SortingSampler(std::span<const float> logits, const Sampling& sampling) : candidates_(logits.size()) {
    const float highest = std::ranges::max(logits);
    for (TokenId id = 0; id < std::ssize(logits); ++id) candidates_[id] = {logits[id], id};
    const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
    if (has_top_k || sampling.top_p < 1) {
      std::ranges::sort(candidates_, [](const Candidate& a, const Candidate& b) {
        return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
      });
    }
    if (has_top_k) candidates_.resize(sampling.top_k);
    const auto weigh = [&](double temperature) {
      for (auto& [weight, id] : candidates_)
        weight = std::exp(static_cast<float>((logits[id] - highest) / temperature));
    };
    weigh(sampling.temperature_last ? 1 : sampling.temperature);
    if (sampling.top_p < 1) {
      const double mass = sampling.top_p * Total();
      size_t kept = 0;
      for (double sum = 0; kept < candidates_.size() && sum < mass; ++kept) sum += candidates_[kept].weight;
      candidates_.resize(kept);
    }
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < sampling.min_p; });
    if (sampling.temperature_last) weigh(sampling.temperature);
  }

  // The first token of a sequence that has no history.
  TokenId Pick(uint64_t seed) const {
    double left = static_cast<double>(SplitMix(SplitMix(seed)) >> 11) * 0x1p-53 * Total();
    for (const auto& [weight, id] : candidates_) {
      left -= weight;
      if (left < 0) return id;
    }
    return candidates_.back().id;
  }

 private:
  static uint64_t SplitMix(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  double Total() const {
    double total = 0;
    for (const Candidate& candidate : candidates_) total += candidate.weight;
    return total;
  }

  std::vector<Candidate> candidates_;
};

}  // namespace ballast
