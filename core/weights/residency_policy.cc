#include "core/weights/residency_policy.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>

namespace ballast {

std::vector<size_t> EvictionOrder(std::span<const Residency> models, int64_t now) {
  // A model is expected back after as long as it was last away. Once it is overdue, it is expected to stay
  // away as long again.
  const auto distance = [&](size_t index) {
    const Residency& model = models[index];
    const int64_t age = now - model.last_pass;
    return std::tuple(!model.drafts, age > 0 && !model.looping, age == 0 ? 0 : std::abs(age - model.absence));
  };
  std::vector<size_t> order(models.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), distance);
  return order;
}

void AssignShares(std::span<Residency> models, size_t active, bool looping, int64_t now, int64_t capacity) {
  Residency& self = models[active];
  const int64_t previous_pass = std::exchange(self.last_pass, now);
  if (previous_pass > 0 && now - previous_pass > 1) self.absence = now - previous_pass;
  self.looping = looping;

  int64_t free = std::max<int64_t>(capacity, 0);
  for (const Residency& model : models) free -= model.share;
  const auto take = [&](Residency& model, int64_t bytes) {
    bytes = std::clamp<int64_t>(bytes, 0, model.share);
    model.share -= bytes;
    free += bytes;
  };

  const std::vector<size_t> order = EvictionOrder(models, now);
  for (const size_t index : order) {
    // Taking a page pays only if this model reads it again before its owner would have.
    Residency& other = models[index];
    const bool idle = other.last_pass < previous_pass || (looping && !other.looping);
    if (index != active && (idle || (self.drafts && !other.drafts)))
      take(other, self.wanted - self.share - free);
  }
  for (const size_t index : order) take(models[index], -free);
  self.share += std::min(free, self.wanted - self.share);
}

Keepable FindKeepable(std::span<const int64_t> sizes, double offload) {
  const auto allowed =
      static_cast<int64_t>(static_cast<double>(std::reduce(sizes.begin(), sizes.end())) * (1 - offload));
  Keepable keepable;
  while (keepable.count < sizes.size() && keepable.bytes + sizes[keepable.count] <= allowed)
    keepable.bytes += sizes[keepable.count++];
  return keepable;
}

std::vector<size_t> SpreadOrder(size_t count) {
  std::vector<size_t> order;
  if (count > 0) order.push_back(0);
  // Each round halves the gaps, visiting them in the order of the rounds before.
  for (size_t gap = std::bit_ceil(count) / 2; gap > 0; gap /= 2) {
    const size_t placed = order.size();
    for (size_t i = 0; i < placed; ++i) {
      if (order[i] + gap < count) order.push_back(order[i] + gap);
    }
  }
  return order;
}

}  // namespace ballast
