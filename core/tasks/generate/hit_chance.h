#pragma once

namespace ballast {

// How often some guesses have lately been right. It starts from a prior, and drifts back there as it forgets.
class HitChance {
 public:
  explicit constexpr HitChance(double prior) : prior_(prior) {}

  double value() const { return (hits_ + kPriorWeight * prior_) / (tries_ + kPriorWeight); }

  void Add(bool hit) {
    Forget();
    hits_ += hit ? 1 : 0;
    tries_ += 1;
  }
  void Forget() {
    hits_ *= kDecay;
    tries_ *= kDecay;
  }

 private:
  static constexpr double kPriorWeight = 4;
  static constexpr double kDecay = 0.98;

  double prior_;
  double hits_ = 0;
  double tries_ = 0;
};

}  // namespace ballast
