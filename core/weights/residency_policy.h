#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ballast {

// Decides how many bytes of each model stay in memory. Pure functions, with passes over a model's weights
// as the clock.
//
// A model reads its weights in a loop, so LRU hits nothing once it is a byte too large, and nothing when
// models take turns. Here each model has a share that stays, and streams the rest. A share grows only at the
// cost of models that are idle, so models in rotation keep theirs. One that drafts comes before those that do
// not.

struct Residency {
  int64_t wanted = 0;     // The most that may stay.
  int64_t share = 0;      // What stays.
  int64_t last_pass = 0;  // 0 before its first.
  int64_t absence = 0;    // How long it was away, the last time it came back.
  bool looping = false;   // Its last pass said that more would follow.
  bool drafts = false;    // It is guessing for another model, with several passes for each of that one's.
};

// Records that models[active] starts pass number `now`, and sets the shares to fit `capacity`.
void AssignShares(std::span<Residency> models, size_t active, bool looping, int64_t now, int64_t capacity);

// The models, starting with the one whose next pass looks farthest off.
std::vector<size_t> EvictionOrder(std::span<const Residency> models, int64_t now);

struct Keepable {
  size_t count = 0;
  int64_t bytes = 0;
};

// The longest prefix of `sizes` that leaves the fraction `offload` of their sum to stream.
Keepable FindKeepable(std::span<const int64_t> sizes, double offload);

// 0 to count - 1, in an order of which every prefix is spread evenly. Keeping such a prefix of a model's
// pages leaves compute between the misses, for reads to overlap with.
std::vector<size_t> SpreadOrder(size_t count);

}  // namespace ballast
