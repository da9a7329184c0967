#include "core/tasks/requests.h"

#include <algorithm>
#include <numeric>

#include "core/base/error.h"

namespace ballast {

void FailNoTokenizer(std::string_view model) {
  FailArgument("model {} has no tokenizer.json, so it takes and gives token ids, not text", Quoted(model));
}

std::vector<int64_t> Ranking(std::span<const float> scores, std::optional<int64_t> most) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return scores[index]; });
  order.resize(std::clamp<int64_t>(most.value_or(std::ssize(order)), 0, std::ssize(order)));
  return order;
}

void CheckBatchSize(int64_t sequences, std::string_view unit) {
  constexpr int64_t kMostSequences = 4096;
  if (sequences > kMostSequences) {
    Fail(ErrorCode::kResourceExhausted, "the request has {} {}, and the limit is {}; send fewer at once",
         sequences, unit, kMostSequences);
  }
}

}  // namespace ballast
