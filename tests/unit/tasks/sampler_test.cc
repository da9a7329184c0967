#include "core/tasks/generate/sampler.h"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/support/fixtures.h"
#include "tests/support/sorting_sampler.h"
#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

// The likeliest is not the first, so no filter is right by the order alone.
const std::vector<double> kTokenChances = {0.15, 0.5, 0.04, 0.25, 0.06};

std::vector<float> LogitsOfChances(const std::vector<double>& chances) {
  std::vector<float> logits;
  logits.reserve(chances.size());
  for (const double chance : chances) logits.push_back(static_cast<float>(std::log(chance) + 3));
  return logits;
}

TokenId PickWithScratch(std::span<float> logits, std::span<const TokenId> history, int64_t prompt_tokens,
                        const Sampling& sampling, uint64_t seed) {
  std::vector<float> scratch(logits.size() + kRankingSlack);
  return PickToken(logits, history, prompt_tokens, sampling, seed, scratch);
}

// Over many seeds, each token is drawn in proportion to its weight, and one with none is never drawn.
void ExpectDrawnBy(const std::vector<double>& weights, const Sampling& sampling) {
  constexpr int kDraws = 10'000;
  std::vector<int> counts(weights.size());
  for (int seed = 0; seed < kDraws; ++seed) {
    std::vector<float> logits = LogitsOfChances(kTokenChances);
    ++counts.at(PickWithScratch(logits, {}, 0, sampling, seed));
  }
  double total = 0;
  for (const double weight : weights) total += weight;
  for (size_t id = 0; id < weights.size(); ++id) {
    const double chance = weights[id] / total;
    const double deviation = std::sqrt(kDraws * chance * (1 - chance));
    EXPECT_NEAR(counts[id], kDraws * chance, 4 * deviation) << "token " << id;
  }
}

std::vector<float> AfterPenalties(std::vector<float> logits, const std::vector<TokenId>& history,
                                  int64_t prompt_tokens, const Sampling& sampling) {
  PickWithScratch(logits, history, prompt_tokens, sampling, 0);
  return logits;
}

TEST(Sampler, GreedyTakesTheFirstOfTheHighestWhateverTheFiltersAndTheSeed) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::vector<float> logits = {-1, 7, 2, 7};
    EXPECT_EQ(PickWithScratch(logits, {}, 0, {.temperature = 0, .top_k = 3, .top_p = 0.9}, seed), 1);
  }
}

TEST(Sampler, ATemperatureRaisesTheChancesToItsReciprocal) {
  ExpectDrawnBy(kTokenChances, {.temperature = 1});
  ExpectDrawnBy({225, 2500, 16, 625, 36}, {.temperature = 0.5});
  ExpectDrawnBy({0.3873, 0.7071, 0.2, 0.5, 0.2449}, {.temperature = 2});
  ExpectDrawnBy({0, 1, 0, 0, 0}, {.temperature = 1e-30});
}

TEST(Sampler, TopKKeepsThatManyOfTheLikeliest) {
  ExpectDrawnBy({0, 1, 0, 0, 0}, {.temperature = 1, .top_k = 1});
  ExpectDrawnBy({15, 50, 0, 25, 0}, {.temperature = 1, .top_k = 3});
  ExpectDrawnBy(kTokenChances, {.temperature = 1, .top_k = 99});
}

TEST(Sampler, TopPKeepsTheFewestThatReachIt) {
  ExpectDrawnBy({0, 1, 0, 0, 0}, {.temperature = 1, .top_p = 0.01});
  ExpectDrawnBy({0, 50, 0, 25, 0}, {.temperature = 1, .top_p = 0.74});
  ExpectDrawnBy({15, 50, 0, 25, 0}, {.temperature = 1, .top_p = 0.76});
  ExpectDrawnBy({15, 50, 0, 25, 6}, {.temperature = 1, .top_p = 0.95});
}

TEST(Sampler, MinPIsAShareOfTheLikeliestTokensChance) {
  ExpectDrawnBy({15, 50, 0, 25, 6}, {.temperature = 1, .min_p = 0.1});
  ExpectDrawnBy({0, 50, 0, 25, 0}, {.temperature = 1, .min_p = 0.31});
}

TEST(Sampler, EachFilterWorksOnWhatTheOneBeforeItLeft) {
  // Squared, the likeliest has 73% where it had 50%.
  ExpectDrawnBy({0, 1, 0, 0, 0}, {.temperature = 0.5, .top_p = 0.7});
  // Of the likeliest three, the first two have 83% where they had 75%.
  ExpectDrawnBy({0, 50, 0, 25, 0}, {.temperature = 1, .top_k = 3, .top_p = 0.8});
  // Had min_p come first, top_p would have left only two.
  ExpectDrawnBy({15, 50, 0, 25, 0}, {.temperature = 1, .top_p = 0.8, .min_p = 0.2});
}

TEST(Sampler, ATemperatureThatComesLastChangesNoFilter) {
  ExpectDrawnBy({0, 2500, 0, 625, 0}, {.temperature = 0.5, .top_p = 0.7, .temperature_last = true});
}

TEST(Sampler, PenaltiesWithAWindowCountThePromptAndNothingEarlier) {
  std::vector<float> logits = {8, 8, 8, 8};
  const Sampling sampling{
      .repetition_penalty = 2, .frequency_penalty = 0.5, .presence_penalty = 1, .penalty_window = 3};
  PickWithScratch(logits, std::vector<TokenId>{0, 1, 2, 2}, 3, sampling, 0);
  EXPECT_THAT(logits, testing::ElementsAre(8, 2.5, 2, 8));
}

TEST(Sampler, ATokenThatIsRuledOutIsNeverDrawn) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  for (uint64_t seed = 0; seed < 200; ++seed) {
    std::vector<float> logits = {kNever, 0, kNever, 0};
    EXPECT_THAT(PickWithScratch(logits, {}, 0, {.temperature = 100}, seed), testing::AnyOf(1, 3));
  }
}

// Among 256 equal tokens, the draw is the top byte of splitmix64(splitmix64(seed) + the history's length).
// Users count on a seed's answer staying the same.
TEST(Sampler, ADrawDependsOnlyOnTheSeedAndTheHistorysLength) {
  const auto draws = [](uint64_t seed, TokenId earlier) {
    std::vector<TokenId> drawn;
    for (size_t length = 1; length <= 4; ++length) {
      std::vector<float> logits(256);
      drawn.push_back(PickWithScratch(logits, std::vector(length, earlier), 1, {.temperature = 1}, seed));
    }
    return drawn;
  };
  EXPECT_THAT(draws(0, 7), testing::ElementsAre(42, 130, 249, 94));
  EXPECT_THAT(draws(42, 7), testing::ElementsAre(250, 114, 106, 145));
  EXPECT_EQ(draws(42, 9), draws(42, 7));
}

TEST(Sampler, TheRepetitionPenaltyCountsOnceForEachTokenOfThePromptOrTheAnswer) {
  EXPECT_THAT(AfterPenalties({4, -3, 6, 1}, {0, 1, 1, 2, 2}, 2, {.repetition_penalty = 2}),
              testing::ElementsAre(2, -6, 3, 1));
}

TEST(Sampler, FrequencyAndPresencePenaltiesCountOnlyTheAnswer) {
  EXPECT_THAT(
      AfterPenalties({4, 4, 4, 4}, {0, 1, 1, 1, 1, 2}, 2, {.frequency_penalty = 0.5, .presence_penalty = 2}),
      testing::ElementsAre(4, 0.5, 1.5, 4));
  // The repetition penalty comes first.
  EXPECT_THAT(AfterPenalties({4, 4}, {0, 1}, 1, {.repetition_penalty = 2, .presence_penalty = 1}),
              testing::ElementsAre(2, 1));
}

TEST(Sampler, PenaltiesComeBeforeAGreedyChoice) {
  std::vector<float> logits = {4, 3};
  EXPECT_EQ(PickWithScratch(logits, std::vector<TokenId>{0}, 1, {.repetition_penalty = 2}, 0), 1);
}

TEST(Sampler, LogitsThatAreNotNumbersAreRefused) {
  for (const float wrong :
       {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    for (size_t at = 0; at < 3; ++at) {
      std::vector<float> logits = {1, 2, 3};
      logits[at] = wrong;
      EXPECT_THAT([&] { PickWithScratch(logits, {}, 0, {}, 0); },
                  FailsWith(ErrorCode::kFailedPrecondition, "not numbers"));
    }
  }
}

TEST(Sampler, LogprobsAreThoseOfTheChancesWithTheLikeliestNamedInOrder) {
  const std::vector<float> logits = LogitsOfChances(kTokenChances);
  const Logprobs found = FindLogprobs(logits, 3);
  EXPECT_THAT(found.likeliest, testing::ElementsAre(1, 3, 0));
  for (size_t id = 0; id < logits.size(); ++id)
    EXPECT_NEAR(std::exp(logits[id] - found.shift), kTokenChances[id], 1e-6);
  EXPECT_THAT(FindLogprobs(logits, 20).likeliest, testing::ElementsAre(1, 3, 0, 4, 2));
  EXPECT_THAT(FindLogprobs(logits, 0).likeliest, testing::IsEmpty());
}

using Sampled = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Sampled, testing::ValuesIn(AvailableInstructionSets()));

// The logits are multiples of a 64th, so they tie often, and no rounding changes their order.
TEST_P(Sampled, ASeedGivesTheTokenThatAFullSortWould) {
  for (int round = 0; round < 400; ++round) {
    std::vector<float> logits(dice.Roll(1, round % 2 == 0 ? 40 : 1500));
    const int64_t spread = std::array{0, 3, 200, 9000}[dice.Roll(0, 3)];
    for (float& logit : logits) logit = static_cast<float>(dice.Roll(-spread, spread / 2)) / 64 - 1;
    for (size_t id = 1; round % 7 == 0 && id < logits.size(); id += 2) logits[id] = -HUGE_VALF;
    const Sampling sampling{.temperature = std::array{0.3, 1.0, 40.0}[dice.Roll(0, 2)],
                            .top_k = std::array{0, 0, 7, 256, 257, 900}[dice.Roll(0, 5)],
                            .top_p = std::array{1.0, 0.2113, 0.9377}[dice.Roll(0, 2)],
                            .min_p = std::array{0.0, 0.0, 0.11}[dice.Roll(0, 2)],
                            .temperature_last = dice.Roll(0, 2) == 0};
    const SortingSampler plain(logits, sampling);
    for (int seed = 3 * round; seed < 3 * round + 3; ++seed) {
      std::vector<float> copy = logits;
      ASSERT_EQ(PickWithScratch(copy, {}, 0, sampling, seed), plain.Pick(seed)) << "round " << round;
    }
  }
}

TEST_P(Sampled, ANaNIsFoundWhereverItIs) {
  for (size_t at = 0; at < 40; ++at) {
    std::vector<float> logits(40, -3);
    EXPECT_EQ(Highest(logits), -3);
    logits[at] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_TRUE(std::isnan(Highest(logits)));
  }
}

TEST_P(Sampled, AMassThatIsNeverPassedFindsTheLastTokenWithAChance) {
  const std::vector<float> weights = {0, 0.5, 1, 0, 0.5, 0};
  std::vector<float> scratch(weights.size() + kRankingSlack);
  EXPECT_EQ(IndexOf(weights, FindByMass(weights, 2, scratch.data())), 4);
}

}  // namespace
}  // namespace ballast
