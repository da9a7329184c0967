#pragma once

#include <cstdint>

#include "core/base/units.h"

namespace ballast {

// What a generator's decoding steps have lately cost, by the tokens in them. A token more is nearly free
// while weights come from disk, and dear while arithmetic is the limit, so this decides how much to draft.
//
// It fits a line to recent steps. What has not been measured for a while drifts back to a hopeful guess, so
// that a length which was once too dear is tried again.
class StepCosts {
 public:
  void AddStep(int64_t tokens, Clock::duration time);
  // One pass of the draft model, before the step that was added last.
  void AddDraftPass(Clock::duration time);

  // Both are in steps of one token. `guess` counts where passes have not been measured.
  double OfStep(int64_t tokens) const { return 1 + slope_ * static_cast<double>(tokens - 1); }
  double OfDraftPass(double guess) const;

 private:
  static constexpr double kGuessedSlope = 0.15;

  void Fit();

  // Decayed sums over steps, where x is the tokens beyond one and y is the seconds.
  double steps_ = 0;
  double x_ = 0;
  double y_ = 0;
  double xx_ = 0;
  double xy_ = 0;
  // The same over passes of the draft model.
  double passes_ = 0;
  double pass_costs_ = 0;

  double seconds_ = 0;  // For a step of one token.
  double slope_ = kGuessedSlope;
};

}  // namespace ballast
