#include "core/weights/residency_policy.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

// In pages. A trace lists, for each request, its model and how many passes it makes.
using Trace = std::vector<std::pair<size_t, int>>;

double PolicyHitRate(const std::vector<int64_t>& sizes, int64_t capacity, const Trace& trace) {
  std::vector<Residency> models;
  models.reserve(sizes.size());
  for (const int64_t size : sizes) models.push_back({.wanted = size});
  int64_t now = 0;
  int64_t hits = 0;
  int64_t reads = 0;
  for (const auto& [model, passes] : trace) {
    for (int pass = 1; pass <= passes; ++pass) {
      const int64_t before = models[model].share;
      AssignShares(models, model, pass < passes, ++now, capacity);
      hits += std::min(before, models[model].share);
      reads += sizes[model];
      int64_t held = 0;
      for (const Residency& each : models) held += each.share;
      EXPECT_LE(held, capacity);
    }
  }
  return static_cast<double>(hits) / static_cast<double>(reads);
}

// Belady's policy, which knows the future: it keeps the pages that are read again soonest.
double OptimalHitRate(const std::vector<int64_t>& sizes, int64_t capacity, const Trace& trace) {
  std::vector<int64_t> pages;
  for (const auto& [model, passes] : trace) {
    for (int64_t i = 0; i < passes * sizes[model]; ++i)
      pages.push_back(static_cast<int64_t>(model << 20) + i % sizes[model]);
  }
  const int64_t count = std::ssize(pages);
  std::vector<int64_t> next(count);
  std::map<int64_t, int64_t> upcoming;
  for (int64_t i = count - 1; i >= 0; --i)
    next[i] = std::exchange(upcoming.try_emplace(pages[i], count + i).first->second, i);
  std::set<int64_t> kept;  // By the time of their next read.
  int64_t hits = 0;
  for (int64_t i = 0; i < count; ++i) {
    hits += static_cast<int64_t>(kept.erase(i));
    kept.insert(next[i]);
    if (std::ssize(kept) > capacity) kept.erase(std::prev(kept.end()));
  }
  return static_cast<double>(hits) / static_cast<double>(count);
}

void ExpectNearOptimal(const std::vector<int64_t>& sizes, const Trace& trace) {
  const int64_t total = std::reduce(sizes.begin(), sizes.end());
  for (const int64_t percent : {10, 25, 50, 75, 99}) {
    const int64_t capacity = total * percent / 100;
    EXPECT_GE(PolicyHitRate(sizes, capacity, trace), OptimalHitRate(sizes, capacity, trace) - 0.10)
        << percent << "% fits";
  }
}

TEST(ResidencyPolicy, IsNearOptimalForOneOversizedModel) { ExpectNearOptimal({200}, {{0, 50}}); }

TEST(ResidencyPolicy, IsNearOptimalForModelsInRotation) {
  for (const int passes : {1, 8}) {
    Trace trace;
    for (size_t i = 0; i < 120; ++i) trace.emplace_back(i % 4, passes);
    ExpectNearOptimal({50, 80, 30, 60}, trace);
  }
}

TEST(ResidencyPolicy, IsNearOptimalForBursts) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    Dice dice(seed);
    Trace trace;
    for (int burst = 0; burst < 40; ++burst) {
      const size_t model = dice.Roll(0, 4);
      // Generations, or runs of single passes as an encoder makes.
      const Trace::value_type request(model, model % 2 == 0 ? dice.Roll(5, 20) : 1);
      trace.insert(trace.end(), model % 2 == 0 ? 1 : dice.Roll(5, 20), request);
    }
    ExpectNearOptimal({50, 80, 30, 60, 40}, trace);
  }
}

TEST(ResidencyPolicy, AModelThatDraftsStaysAheadOfTheOtherUntilItIsIdle) {
  std::vector<Residency> models = {{.wanted = 100}, {.wanted = 10, .drafts = true}};
  int64_t now = 0;
  for (const size_t model : {0, 0, 1, 0, 1, 0}) AssignShares(models, model, true, ++now, 30);
  EXPECT_EQ(models[1].share, 10);
  EXPECT_EQ(models[0].share, 20);
  EXPECT_EQ(EvictionOrder(models, now)[0], 0);
  AssignShares(models, 0, true, ++now, 30);
  EXPECT_EQ(models[0].share, 30);
}

TEST(SpreadOrder, EveryPrefixIsSpreadOverTheWhole) {
  const std::vector<size_t> order = SpreadOrder(100);
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), 100);
  for (const size_t count : {10, 25, 50}) {
    std::set<size_t> kept(order.begin(), order.begin() + static_cast<ptrdiff_t>(count));
    kept.insert(100);
    for (auto at = kept.begin(); *at != 100; ++at) EXPECT_LE(*std::next(at) - *at, 256 / count);
  }
}

}  // namespace
}  // namespace ballast
