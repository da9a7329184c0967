#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/kernels/rows.h"
#include "core/nn/experts.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Which experts a step's tokens go through in one layer. It is worked out on the host, for any device. A pick
// is one token's choice of one expert, and pick p is token p / per_token's.
class Routing {
 public:
  // The most that one takes of the heap, with what reads its experts.
  static int64_t Bytes(const ExpertsSpec& spec, int64_t tokens);

  // `scores` has a row for each token, and a column for each expert. Of two that tie, the first is chosen.
  Routing(const Rows& scores, const ExpertsSpec& spec, const WeightStore& store);

  // Starts to bring the `experts`.
  std::unique_ptr<RoutedExperts> Bring(WeightStore& store) const {
    return store.Route(spec_.up.weight, chosen, per_token, experts);
  }
  // The picks of experts[index], in order.
  std::span<const int32_t> PicksOf(size_t index) const {
    return std::span(by_expert).subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }
  // For a pick whose result is not finite. Throws kFailedPrecondition, naming its expert, unless the token
  // had gone wrong before it.
  void BlameExpert(int32_t pick, const WeightStore& store) const;

  const int64_t per_token;
  std::vector<int32_t> chosen;     // Each pick's expert,
  std::vector<float> weights;      // and its weight.
  std::vector<int32_t> experts;    // Those that have a pick, in order.
  std::vector<int32_t> by_expert;  // The picks, sorted by their experts.

 private:
  void Group();

  const ExpertsSpec& spec_;
  std::vector<int32_t> starts_;  // In `by_expert`, for each of `experts` and for their end.
};

}  // namespace ballast
