#include "core/memory/allowances.h"

#include <algorithm>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

// Half of `full` in the smallest budgets, and all of it from 192 MiB. A process that has loaded LibTorch,
// whose code and allocator need the whole headroom, is always above that.
int64_t Scaled(int64_t full, int64_t budget) {
  constexpr int64_t kFullFrom = 192 * kMiB;
  return std::clamp(budget, kFullFrom / 2, kFullFrom) * full / kFullFrom;
}

}  // namespace

Allowances::Allowances(int64_t budget, const RequestLimits& limits)
    : headroom(Scaled(16 * kMiB, budget)),
      working(Scaled(kLeastWorkingBytes, budget)),
      read_ahead(Scaled(16 * kMiB, budget)),
      max_request_bytes(limits.max_request_bytes.value_or(std::min(64 * kMiB, budget / 32))) {
  constexpr int64_t kUnqueuedPeers = 1024;
  peers = std::min(budget / 16, (limits.max_queue + kUnqueuedPeers) * (kConnectionBytes + kCallBytes));
  bodies = BytesForBody(max_request_bytes) + std::min(budget / 64, 64 * kMiB);
}

int64_t Allowances::BytesForBody(int64_t size) {
  // Two forms exist at a time: slices and flat bytes, those and the message, that and the engine's request.
  // The last term covers what small fields and the strings of a batch cost beyond their bytes.
  return 2 * kKiB + 2 * size + size / 4 + std::min(64 * size, 256 * kKiB);
}

int64_t WorkingBytes(DeviceId device, int64_t budget) {
  return device == kHost ? Allowances(budget).working : kLeastWorkingBytes;
}

int64_t SmallestBudget(const std::function<int64_t(int64_t budget)>& needed) {
  int64_t budget = 0;
  while (budget < needed(budget)) budget = RoundUp(needed(budget), kMiB);
  return budget;
}

}  // namespace ballast
