// Prints the milliseconds that top-p takes over Qwen's vocabulary, and those that it takes with a full sort.
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>
#include <random>
#include <vector>

#include "core/base/format.h"
#include "core/nn/step_size.h"
#include "core/tasks/generate/sampler.h"
#include "tests/support/sorting_sampler.h"

namespace ballast {
namespace {

constexpr int64_t kVocabulary = 151'936;
constexpr Sampling kTopP{.temperature = 1, .top_p = 0.9};

// The median of pick(logits, seed), each time on a fresh copy.
template <typename Pick>
double Milliseconds(const std::vector<float>& logits, const Pick& pick) {
  std::vector<double> times;
  for (uint64_t seed = 0; seed < 101; ++seed) {
    std::vector<float> copy = logits;
    const auto start = std::chrono::steady_clock::now();
    [[maybe_unused]] const volatile TokenId token = pick(copy, seed);
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void Compare(const char* name, float deviation) {
  std::mt19937 engine(kVocabulary);  // NOLINT(bugprone-random-generator-seed): every run has the same logits.
  std::normal_distribution<float> normal;
  std::vector<float> logits(kVocabulary);
  for (float& logit : logits) logit = deviation * normal(engine);
  const double ours = Milliseconds(logits, [](std::vector<float>& copy, uint64_t seed) {
    constexpr int64_t kFloats = PickerFloats(kVocabulary);
    // Each step has its scratch mapped anew.
    const auto scratch = std::make_unique_for_overwrite<float[]>(kFloats);  // NOLINT(*-avoid-c-arrays)
    return PickToken(copy, {}, 0, kTopP, seed, {scratch.get(), kFloats});
  });
  const double sorting = Milliseconds(
      logits, [](std::vector<float>& copy, uint64_t seed) { return SortingSampler(copy, kTopP).Pick(seed); });
  std::cout << Format("{}\t{:.4f}\t{:.4f}\n", name, ours, sorting);
}

}  // namespace
}  // namespace ballast

int main() {
  mallopt(M_MMAP_THRESHOLD, 64 << 10);  // NOLINT(concurrency-mt-unsafe): as the daemon has it.
  try {
    ballast::Compare("flat", 0.1F);
    ballast::Compare("all equal", 0);
  } catch (...) {
    return 1;
  }
}
