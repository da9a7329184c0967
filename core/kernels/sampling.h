#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ballast {

// Passes over a vocabulary's logits, or over their weights, which are probabilities that need not add up to
// one. Each runs on the calling thread, and but for the first takes no NaN.
//
// By rank, higher values come first, and equal ones in the order of their indices.

// NaN if any of them is.
float Highest(std::span<const float> values);
// The indices of the first few by rank, in that order. There are at least `count` values.
std::vector<int32_t> HighestFew(std::span<const float> values, int64_t count);

// Turns each logit into exp((logit - highest) / temperature). Returns their sum.
double Weigh(std::span<float> logits, float highest, double temperature);
// Turns each weight, of which none is above 1, into weight ^ (1 / temperature). Returns their sum.
double Reweigh(std::span<float> weights, double temperature);
// The logarithm of the sum of the exponentials.
float LogSumExp(std::span<const float> logits, float highest);

// One of the values: how high it is, and how many equal ones come before it.
struct Ranked {
  float value = 0;
  int64_t ties = 0;
};

// These two sort nothing: they narrow the values down around pivots, in `scratch`, which has as many floats
// as they are and kRankingSlack more.
inline constexpr int64_t kRankingSlack = 16;
// The one that has `rank` others before it.
Ranked FindByRank(std::span<const float> values, int64_t rank, float* scratch);
// The first by rank at which the running sum passes `mass`, or else the last that is above 0. One must be.
Ranked FindByMass(std::span<const float> weights, double mass, float* scratch);

int64_t IndexOf(std::span<const float> values, const Ranked& one);
// Replaces all that rank after `last` with `filler`. Returns the sum of the rest.
double KeepThrough(std::span<float> values, const Ranked& last, float filler);
// The first index at which the running sum passes `mass`, or -1.
int64_t IndexAtMass(std::span<const float> weights, double mass);

}  // namespace ballast
