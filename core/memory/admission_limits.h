#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/units.h"

namespace ballast {

// What is set aside for requests before the engine has them.
struct AdmissionLimits {
  // With their buffers, and for a call a tiny body.
  static constexpr int64_t kConnectionBytes = 48 * kKiB;
  static constexpr int64_t kCallBytes = 40 * kKiB;
  static constexpr int64_t kDefaultQueue = 256;

  static int64_t DefaultRequestBytes(int64_t budget) { return std::min(64 * kMiB, budget / 32); }

  // What a body takes on its way from the wire to the engine, unless it is made of very many small fields.
  static int64_t BytesForBody(int64_t size) {
    // Two forms exist at a time: slices and flat bytes, those and the message, that and the engine's request.
    // The last term covers what small fields and the strings of a batch cost beyond their bytes.
    return 2 * kKiB + 2 * size + size / 4 + std::min(64 * size, 256 * kKiB);
  }

  int64_t PeerBytes() const {
    constexpr int64_t kUnqueuedPeers = 1024;
    return std::min(budget / 16, (max_queue + kUnqueuedPeers) * (kConnectionBytes + kCallBytes));
  }
  int64_t BodyBytes() const { return BytesForBody(max_request_bytes) + std::min(budget / 64, 64 * kMiB); }

  int64_t budget = 0;
  int64_t max_request_bytes = 0;
  int64_t max_queue = 0;
};

}  // namespace ballast
