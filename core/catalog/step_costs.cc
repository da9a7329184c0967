#include "core/catalog/step_costs.h"

#include <algorithm>
#include <chrono>

namespace ballast {
namespace {

constexpr double kStepDecay = 0.99;
// A step that is this many times off the line shows that the old steps are no guide, as when paging begins.
constexpr double kSurprise = 4;

double SecondsOf(Clock::duration time) { return std::max(std::chrono::duration<double>(time).count(), 1e-9); }

}  // namespace

void StepCosts::AddStep(int64_t tokens, Clock::duration time) {
  const auto x = static_cast<double>(tokens - 1);
  const double y = SecondsOf(time);
  const double expected = seconds_ * OfStep(tokens);
  if (y > kSurprise * expected || y < expected / kSurprise) *this = {};

  for (double* sum : {&steps_, &x_, &y_, &xx_, &xy_, &passes_, &pass_costs_}) *sum *= kStepDecay;
  steps_ += 1;
  x_ += x;
  y_ += y;
  xx_ += x * x;
  xy_ += x * y;
  Fit();
}

// Least squares, drawn towards the guessed slope as far as the steps have all been of one length.
void StepCosts::Fit() {
  constexpr double kGuessWeight = 2;
  constexpr double kLeastSlope = 0.01;
  const double x = x_ / steps_;
  const double y = y_ / steps_;
  const double guess = kGuessedSlope * y / (1 + kGuessedSlope * x);
  const double each = (xy_ - x_ * y + kGuessWeight * guess) / (xx_ - x_ * x + kGuessWeight);
  // No token costs more than a step of its own.
  slope_ = std::clamp(each / std::max(y - each * x, y / (1 + x)), kLeastSlope, 1.0);
  seconds_ = y / (1 + slope_ * x);
}

void StepCosts::AddDraftPass(Clock::duration time) {
  passes_ += 1;
  pass_costs_ += SecondsOf(time) / seconds_;
}

double StepCosts::OfDraftPass(double guess) const {
  constexpr double kGuessWeight = 0.25;
  return (pass_costs_ + kGuessWeight * guess) / (passes_ + kGuessWeight);
}

}  // namespace ballast
