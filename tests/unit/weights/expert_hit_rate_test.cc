#include "core/estimate/expert_hit_rate.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/weights/expert_policy.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

constexpr int32_t kGraniteLayers = 24;
constexpr int32_t kGraniteExperts = 32;
constexpr int32_t kGraniteChosen = 8;
constexpr int32_t kAllGraniteExperts = kGraniteLayers * kGraniteExperts;

// One token's passage through one layer.
struct Routed {
  int32_t layer = 0;
  std::vector<int32_t> experts;
};

// What tests/support/record_routing.py recorded.
std::vector<Routed> GraniteRouting() {
  const File file(Path(BALLAST_UNIT_TESTS) / "weights/granite_routing.bin");
  const std::string bytes = file.Read(0, file.size());
  std::vector<Routed> trace;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint32_t)) {
    uint32_t mask = 0;
    std::memcpy(&mask, &bytes[at], sizeof(mask));
    Routed routed{.layer = static_cast<int32_t>(trace.size() % kGraniteLayers)};
    for (int32_t expert = 0; expert < kGraniteExperts; ++expert) {
      if (((mask >> expert) & 1) != 0) routed.experts.push_back(expert);
    }
    trace.push_back(std::move(routed));
  }
  return trace;
}

double HitRateOf(int64_t hits, const std::vector<Routed>& trace) {
  return static_cast<double>(hits) / static_cast<double>(trace.size() * kGraniteChosen);
}

// It counts hits by its own record of what each slot holds, so the policy cannot claim one that it lacks.
double ExpertPolicyHitRate(const std::vector<Routed>& trace, int64_t slots) {
  ExpertPolicy policy(kGraniteLayers, kGraniteExperts);
  policy.Resize(slots);
  std::vector<int32_t> held(slots, -1);
  int64_t hits = 0;
  for (const Routed& routed : trace) {
    policy.Note(routed.layer, routed.experts, kGraniteChosen);
    for (const ExpertPolicy::Placement& placed : policy.Place(routed.layer, routed.experts)) {
      if (placed.slot == ExpertPolicy::kNone) continue;
      const int32_t id = routed.layer * kGraniteExperts + placed.expert;
      EXPECT_EQ(placed.hit, held.at(placed.slot) == id);
      if (held.at(placed.slot) == id) ++hits;
      held.at(placed.slot) = id;
    }
  }
  return HitRateOf(hits, trace);
}

// Whatever is used is loaded, and then the least frequent leave until the rest fit.
double DecayedFrequencyHitRate(const std::vector<Routed>& trace, int64_t slots) {
  std::array<double, kAllGraniteExperts> frequency{};
  std::vector<int32_t> resident;
  int64_t hits = 0;
  for (const Routed& routed : trace) {
    const int32_t first = routed.layer * kGraniteExperts;
    for (int32_t id = first; id < first + kGraniteExperts; ++id) frequency[id] *= 0.98;
    for (const int32_t expert : routed.experts) {
      frequency[first + expert] += 1;
      if (std::ranges::find(resident, first + expert) == resident.end()) {
        resident.push_back(first + expert);
      } else {
        ++hits;
      }
    }
    while (std::ssize(resident) > slots)
      resident.erase(std::ranges::min_element(resident, {}, [&](int32_t id) { return frequency[id]; }));
  }
  return HitRateOf(hits, trace);
}

class RoomForExperts : public testing::TestWithParam<double> {};

TEST_P(RoomForExperts, HitsOnRealRoutingAsOftenAsDecayedFrequencyAndAsTheEstimatorExpects) {
  const std::vector<Routed> trace = GraniteRouting();
  ASSERT_GT(trace.size(), 900U * kGraniteLayers);
  const auto slots = static_cast<int64_t>(GetParam() * kAllGraniteExperts);
  const double achieved = ExpertPolicyHitRate(trace, slots);
  EXPECT_GE(achieved, DecayedFrequencyHitRate(trace, slots) - 0.03);
  EXPECT_NEAR(ExpectedHitRate(GetParam()), achieved, 0.02);
}

INSTANTIATE_TEST_SUITE_P(Shares, RoomForExperts, testing::Values(0.125, 0.25, 0.5, 0.75));

TEST(ExpectedHitRate, RisesFromNoneToAll) {
  EXPECT_EQ(ExpectedHitRate(0), 0);
  EXPECT_EQ(ExpectedHitRate(1), 1);
  for (int percent = 1; percent <= 100; ++percent)
    EXPECT_GT(ExpectedHitRate(percent / 100.0), ExpectedHitRate((percent - 1) / 100.0));
}

}  // namespace
}  // namespace ballast
