#include "core/kernels/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/sampling.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// Sums are in f32 for this many values, and then in f64, so their error does not grow with the vocabulary.
constexpr int64_t kRun = 16 * kLanes;

// Adds up term(vector, at, count) over each vector of `values`.
template <typename Term>
HWY_INLINE double SumOver(std::span<const float> values, const Term& term) {
  const int64_t size = std::ssize(values);
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Vector sum = hn::Zero(kTag);
    ForEachVector(std::min(kRun, size - first), [&](int64_t at, int64_t count) HWY_ATTR {
      const Vector terms = term(LoadWide(values.data() + first + at, count), first + at, count);
      sum = hn::Add(sum, count == kLanes ? terms : hn::IfThenElseZero(hn::FirstN(kTag, count), terms));
    });
    total += hn::ReduceSum(kTag, sum);
  }
  return total;
}

// The lanes of `mask` that are among the first `count`.
HWY_INLINE hn::Mask<Tag> Within(hn::Mask<Tag> mask, int64_t count) {
  return count == kLanes ? mask : hn::And(mask, hn::FirstN(kTag, count));
}

HWY_INLINE int64_t CountOf(hn::Mask<Tag> mask) { return static_cast<int64_t>(hn::CountTrue(kTag, mask)); }

// For exponents up to 0. No draw has the bits to tell the smallest results from 0, and as denormals they
// would be slow.
HWY_INLINE Vector ExpOrZero(Vector x) {
  const auto negligible = hn::Lt(x, hn::Set(kTag, -80.0F));
  return hn::IfThenZeroElse(negligible, hn::Exp(kTag, hn::IfThenZeroElse(negligible, x)));
}

// It is finite and above 0, so no product with it is NaN.
HWY_INLINE Vector Reciprocal(double temperature) {
  using Limits = std::numeric_limits<float>;
  return hn::Set(kTag, static_cast<float>(std::clamp<double>(1 / temperature, Limits::min(), Limits::max())));
}

HWY_FLATTEN float HighestOf(std::span<const float> values) {
  Vector top = hn::Set(kTag, values[0]);
  auto faulty = hn::MaskFalse(kTag);
  ForEachVector(std::ssize(values), [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector x = LoadWide(values.data() + at, count);
    top = hn::Max(top, count == kLanes ? x : hn::IfThenElse(hn::FirstN(kTag, count), x, top));
    faulty = hn::Or(faulty, hn::IsNaN(x));
  });
  return hn::AllFalse(kTag, faulty) ? hn::ReduceMax(kTag, top) : std::numeric_limits<float>::quiet_NaN();
}

// A heap has the best so far. Most vectors fail one comparison with its worst.
std::vector<int32_t> HighestFewOf(std::span<const float> values, int64_t count) {
  const auto before = [&](int32_t a, int32_t b) {
    return values[a] != values[b] ? values[a] > values[b] : a < b;
  };
  std::vector<int32_t> kept(count);
  if (count == 0) return kept;
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::make_heap(kept, before);
  for (int64_t at = count; at < std::ssize(values); at += kLanes) {
    const int64_t lanes = std::min(kLanes, std::ssize(values) - at);
    if (hn::AllFalse(kTag, hn::Gt(LoadWide(values.data() + at, lanes), hn::Set(kTag, values[kept.front()]))))
      continue;
    for (auto index = static_cast<int32_t>(at); index < at + lanes; ++index) {
      if (!before(index, kept.front())) continue;
      std::ranges::pop_heap(kept, before);
      kept.back() = index;
      std::ranges::push_heap(kept, before);
    }
  }
  std::ranges::sort_heap(kept, before);
  return kept;
}

HWY_FLATTEN double WeighAll(std::span<float> logits, float highest, double temperature) {
  const Vector scale = Reciprocal(temperature);
  return SumOver(logits, [&](Vector x, int64_t at, int64_t count) HWY_ATTR {
    const Vector weight = ExpOrZero(hn::Mul(hn::Sub(x, hn::Set(kTag, highest)), scale));
    Store(weight, logits.data() + at, count);
    return weight;
  });
}

HWY_FLATTEN double ReweighAll(std::span<float> weights, double temperature) {
  const Vector scale = Reciprocal(temperature);
  return SumOver(weights, [&](Vector x, int64_t at, int64_t count) HWY_ATTR {
    const auto kept = hn::Gt(x, hn::Zero(kTag));
    const Vector logit = hn::Log(kTag, hn::IfThenElse(kept, x, hn::Set(kTag, 1.0F)));
    const Vector weight = hn::IfThenElseZero(kept, ExpOrZero(hn::Mul(logit, scale)));
    Store(weight, weights.data() + at, count);
    return weight;
  });
}

HWY_FLATTEN double SumOfExponentials(std::span<const float> logits, float highest) {
  return SumOver(logits, [&](Vector x, int64_t /*at*/, int64_t /*count*/)
                             HWY_ATTR { return ExpOrZero(hn::Sub(x, hn::Set(kTag, highest))); });
}

// Copies the values that pass the test to `to`, which may be where they are.
template <typename Test>
HWY_INLINE std::span<const float> Filter(std::span<const float> values, float* to, const Test& test) {
  int64_t kept = 0;
  ForEachVector(std::ssize(values), [&](int64_t at, int64_t count) HWY_ATTR {
    const Vector x = LoadWide(values.data() + at, count);
    const auto passes = Within(test(x), count);
    hn::StoreU(hn::Compress(x, passes), kTag, to + kept);  // Some CPUs compress into memory far more slowly.
    kept += CountOf(passes);
  });
  return {to, static_cast<size_t>(kept)};
}

// The median of three that are spread by chance, so that no order of the values is slow.
float ChoosePivot(std::span<const float> values, std::minstd_rand& dice) {
  std::array<float, 3> some;
  for (float& value : some) value = values[dice() % values.size()];
  std::ranges::sort(some);
  return some[1];
}

// Quickselect, in which each value counts for itself if it goes `by_mass`, and otherwise for 1.
HWY_FLATTEN Ranked Select(std::span<const float> values, double target, bool by_mass, float* scratch) {
  std::minstd_rand dice(values.size());
  while (true) {
    const float pivot = ChoosePivot(values, dice);
    const Vector pivots = hn::Set(kTag, pivot);
    const Vector one = hn::Set(kTag, 1.0F);
    int64_t equal = 0;
    const double above = SumOver(values, [&](Vector x, int64_t /*at*/, int64_t count) HWY_ATTR {
      equal += CountOf(Within(hn::Eq(x, pivots), count));
      return hn::IfThenElseZero(hn::Gt(x, pivots), by_mass ? x : one);
    });
    const double each = by_mass ? pivot : 1;
    if (target < above || each == 0) {
      values = Filter(values, scratch, [&](Vector x) HWY_ATTR { return hn::Gt(x, pivots); });
      continue;
    }
    const double ties = std::floor((target - above) / each);
    if (ties < static_cast<double>(equal)) return {pivot, static_cast<int64_t>(ties)};
    target = std::max(target - above - each * static_cast<double>(equal), 0.0);
    const Vector least = hn::Set(kTag, by_mass ? std::numeric_limits<float>::min() : -HUGE_VALF);
    values = Filter(values, scratch,
                    [&](Vector x) HWY_ATTR { return hn::And(hn::Lt(x, pivots), hn::Ge(x, least)); });
    if (values.empty()) return {pivot, equal - 1};
  }
}

// The number of values, if there is no such one.
HWY_FLATTEN int64_t FindIndex(std::span<const float> values, const Ranked& one) {
  const int64_t size = std::ssize(values);
  int64_t ties = one.ties;
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) {
    const int64_t equal = CountOf(hn::Eq(LoadWide(values.data() + at), hn::Set(kTag, one.value)));
    if (equal > ties) break;
    ties -= equal;
  }
  for (; at < size; ++at) {
    if (values[at] != one.value) continue;
    if (ties == 0) break;
    --ties;
  }
  return at;
}

HWY_FLATTEN double KeepFrom(std::span<float> values, float least, float filler) {
  return SumOver(values, [&](Vector x, int64_t at, int64_t count) HWY_ATTR {
    const auto kept = hn::Ge(x, hn::Set(kTag, least));
    Store(hn::IfThenElse(kept, x, hn::Set(kTag, filler)), values.data() + at, count);
    return hn::IfThenElseZero(kept, x);
  });
}

double KeepRanked(std::span<float> values, const Ranked& last, float filler) {
  const int64_t end = std::min(FindIndex(values, last) + 1, std::ssize(values));
  return KeepFrom(values.first(end), last.value, filler) +
         KeepFrom(values.subspan(end), std::nextafter(last.value, HUGE_VALF), filler);
}

HWY_FLATTEN int64_t FindMass(std::span<const float> weights, double mass) {
  for (int64_t first = 0; first < std::ssize(weights); first += kRun) {
    const std::span run = weights.subspan(first, std::min(kRun, std::ssize(weights) - first));
    const double sum = SumOver(run, [](Vector x, int64_t /*at*/, int64_t /*count*/) HWY_ATTR { return x; });
    if (mass >= sum) {
      mass -= sum;
      continue;
    }
    for (int64_t at = 0; at < std::ssize(run); ++at) {
      mass -= run[at];
      if (mass < 0) return first + at;
    }
  }
  return -1;
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(HighestOf);
HWY_EXPORT(HighestFewOf);
HWY_EXPORT(WeighAll);
HWY_EXPORT(ReweighAll);
HWY_EXPORT(SumOfExponentials);
HWY_EXPORT(Select);
HWY_EXPORT(FindIndex);
HWY_EXPORT(KeepRanked);
HWY_EXPORT(FindMass);

float Highest(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(HighestOf)(values); }

std::vector<int32_t> HighestFew(std::span<const float> values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(HighestFewOf)(values, count);
}

double Weigh(std::span<float> logits, float highest, double temperature) {
  return HWY_DYNAMIC_DISPATCH(WeighAll)(logits, highest, temperature);
}

double Reweigh(std::span<float> weights, double temperature) {
  return HWY_DYNAMIC_DISPATCH(ReweighAll)(weights, temperature);
}

float LogSumExp(std::span<const float> logits, float highest) {
  return static_cast<float>(highest + std::log(HWY_DYNAMIC_DISPATCH(SumOfExponentials)(logits, highest)));
}

Ranked FindByRank(std::span<const float> values, int64_t rank, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(Select)(values, static_cast<double>(rank), /*by_mass=*/false, scratch);
}

Ranked FindByMass(std::span<const float> weights, double mass, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(Select)(weights, mass, /*by_mass=*/true, scratch);
}

int64_t IndexOf(std::span<const float> values, const Ranked& one) {
  return HWY_DYNAMIC_DISPATCH(FindIndex)(values, one);
}

double KeepThrough(std::span<float> values, const Ranked& last, float filler) {
  return HWY_DYNAMIC_DISPATCH(KeepRanked)(values, last, filler);
}

int64_t IndexAtMass(std::span<const float> weights, double mass) {
  return HWY_DYNAMIC_DISPATCH(FindMass)(weights, mass);
}

}  // namespace ballast
#endif
