#include "core/nn/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

float SigmoidOf(float score) { return 1 / (1 + std::exp(-score)); }

// Writes the places of the largest keys, the largest first. One that is not a number is the largest, so that
// it shows in the result.
void ChooseLargest(std::span<const float> keys, std::span<int32_t> chosen) {
  const auto beats = [&](int32_t one, int32_t other) {
    return keys[one] > keys[other] || std::isnan(keys[one]);
  };
  size_t filled = 0;
  for (int32_t expert = 0; expert < std::ssize(keys); ++expert) {
    if (filled == chosen.size() && !beats(expert, chosen.back())) continue;
    filled = std::min(filled + 1, chosen.size());
    size_t at = filled - 1;
    for (; at > 0 && beats(expert, chosen[at - 1]); --at) chosen[at] = chosen[at - 1];
    chosen[at] = expert;
  }
}

// Each of these two writes the chosen experts and their scores, and returns what those are to be divided by.
float RouteBySoftmax(std::span<const float> scores, const RouterSpec& router, std::span<int32_t> chosen,
                     std::span<float> weights) {
  ChooseLargest(scores, chosen);
  const float largest = scores[chosen[0]];
  std::ranges::transform(chosen, weights.begin(),
                         [&](int32_t expert) { return std::exp(scores[expert] - largest); });
  if (router.renormalizes) return std::accumulate(weights.begin(), weights.end(), 0.0F);
  return std::accumulate(scores.begin(), scores.end(), 0.0F,
                         [&](float sum, float score) { return sum + std::exp(score - largest); });
}

float RouteBySigmoid(std::span<const float> scores, const RouterSpec& router, const float* bias,
                     std::span<int32_t> chosen, std::span<float> weights) {
  constexpr float kEpsilon = 1e-6F;
  std::vector<float> keys(scores.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = SigmoidOf(scores[i]) + (bias == nullptr ? 0 : bias[i]);
  ChooseLargest(keys, chosen);
  std::ranges::transform(chosen, weights.begin(), [&](int32_t expert) { return SigmoidOf(scores[expert]); });
  return router.renormalizes ? std::accumulate(weights.begin(), weights.end(), 0.0F) + kEpsilon : 1;
}

}  // namespace

int64_t Routing::Bytes(const ExpertsSpec& spec, int64_t tokens) {
  constexpr int64_t kBytesPerPick = 32;
  constexpr int64_t kBytesPerExpert = 512;
  return tokens * spec.router.chosen * kBytesPerPick + spec.count * kBytesPerExpert;
}

Routing::Routing(const Rows& scores, const ExpertsSpec& spec, const WeightStore& store)
    : per_token(spec.router.chosen), chosen(scores.count * per_token), weights(chosen.size()), spec_(spec) {
  const RouterSpec& router = spec.router;
  const float* scales = store.Vector(router.expert_scales);
  for (int64_t token = 0; token < scores.count; ++token) {
    const std::span<const float> own(scores[token], scores.width);
    const std::span own_chosen = std::span(chosen).subspan(token * per_token, per_token);
    const std::span own_weights = std::span(weights).subspan(token * per_token, per_token);
    const float total =
        router.scoring == RouterSpec::Scoring::kSoftmax
            ? RouteBySoftmax(own, router, own_chosen, own_weights)
            : RouteBySigmoid(own, router, store.Vector(router.choice_bias), own_chosen, own_weights);
    for (int64_t i = 0; i < per_token; ++i)
      own_weights[i] =
          own_weights[i] / total * router.scale * (scales == nullptr ? 1 : scales[own_chosen[i]]);
  }
  Group();
}

void Routing::Group() {
  std::vector<int32_t> next(spec_.count);
  for (const int32_t expert : chosen) ++next[expert];
  starts_ = {0};
  for (int32_t expert = 0; expert < spec_.count; ++expert) {
    if (next[expert] == 0) continue;
    experts.push_back(expert);
    const int32_t start = starts_.back();
    starts_.push_back(start + next[expert]);
    next[expert] = start;
  }
  by_expert.resize(chosen.size());
  for (int32_t pick = 0; pick < std::ssize(chosen); ++pick) by_expert[next[chosen[pick]]++] = pick;
}

void Routing::BlameExpert(int32_t pick, const WeightStore& store) const {
  if (!std::isfinite(weights[pick])) return;
  FailFile(
      "expert {} of layer {} of {} gives values that are not finite; its weights are damaged, or too large "
      "for their type",
      chosen[pick], store.LayerOfExperts(spec_.up.weight), Quoted(store.name()));
}

}  // namespace ballast
