#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace ballast {

enum class Purpose : uint8_t {
  kRuntime,      // Libraries, stacks and allocator slack.
  kWeights,      // Loaded pages, and the copies of small tensors.
  kActivations,  // What a step works in.
  kState,        // Attention keys and values.
  kCache,
  kRequests,  // Calls, their bodies, tokens and replies.
  kMetadata,  // Tokenizers, plans and page tables.
  kStaging,
  kGradients,
  kOptimizer,
};

inline constexpr std::array<std::string_view, 10> kPurposeNames = {
    "runtime",  "weights",  "activations", "state",     "cache",
    "requests", "metadata", "staging",     "gradients", "optimizer"};

struct Account {
  int64_t allocated = 0;
  int64_t freed = 0;
  int64_t peak = 0;
  int64_t recent_peak = 0;  // Since ResetPeaks().

  int64_t used() const { return allocated - freed; }
};

// One device's bytes by purpose. A plain value: the MemoryManager guards the live one and hands out copies.
class Ledger {
 public:
  void Charge(Purpose purpose, int64_t bytes);
  void Release(Purpose purpose, int64_t bytes);
  // Leaves the total as it is.
  void Move(Purpose from, Purpose to, int64_t bytes);
  void ResetPeaks();
  // The figures as if counting had begun at `start`, when the peaks were reset, with what was in use then.
  Ledger Since(const Ledger& start) const;

  const Account& of(Purpose purpose) const { return accounts_[static_cast<size_t>(purpose)]; }
  const std::array<Account, kPurposeNames.size()>& accounts() const { return accounts_; }
  const Account& total() const { return total_; }

 private:
  std::array<Account, kPurposeNames.size()> accounts_;
  Account total_;
};

}  // namespace ballast
