#include "core/estimate/tables/draft_advice.h"

#include <algorithm>
#include <cmath>

#include "core/base/format.h"
#include "core/base/units.h"

namespace ballast {

std::string AdviseOnDraft(const ModelNeeds& needs, const Placement& placement) {
  // A relative of a tenth of the size guesses about this well, but one that is under a fiftieth of it, or
  // under 64 MiB, is hard to find.
  constexpr double kChance = 0.7;
  constexpr int64_t kUsualShare = 10;
  constexpr int64_t kLeastShare = 50;
  constexpr int64_t kLeastDraftBytes = 64 * kMiB;
  constexpr double kLeastGain = 1.3;
  // Each guess of a mixture brings in other experts, so checking several saves little reading.
  if (!placement.runs || needs.experts.count > 0) return {};
  const int64_t draft = std::min(placement.weights_in_ram, needs.paged / kUsualShare);
  if (draft < std::max(kLeastDraftBytes, needs.paged / kLeastShare)) return {};

  // The draft stays in memory, so that much more of the model is read in each step.
  const int64_t step_tokens = std::clamp<int64_t>(kDraftedStepTokens / needs.batch, 1, 8);
  const double tokens = (1 - std::pow(kChance, step_tokens)) / (1 - kChance);
  const auto read = static_cast<double>(placement.weights_from_disk);
  const double gain = tokens * read / (read + static_cast<double>(draft));
  if (gain < kLeastGain) return {};
  return Format(
      "A draft model of up to {} would pay if the weights come from the disk: with {:.0f}% of its guesses "
      "right, "
      "a token takes {:.1f} times less reading. Name one with the option `draft`.",
      FormatBytes(draft), 100 * kChance, gain);
}

}  // namespace ballast
