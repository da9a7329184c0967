#pragma once

#include <cstdint>

#include "core/base/counter.h"
#include "core/base/units.h"
#include "server/admission/allowance.h"

namespace ballast {

struct AdmissionLimits {
  int64_t budget = 0;
  int64_t max_request_bytes = 0;
  int64_t max_queue = 0;

  int64_t PeerBytes() const;
  int64_t BodyBytes() const;
};

// What requests may hold before the engine has them. It is set aside at start, so reading a request never
// waits for a model, and weights use the room while no request does.
struct Admission {
  // With their buffers, and for a call a body of up to kTinyBody.
  static constexpr int64_t kConnectionBytes = 48 * kKiB;
  static constexpr int64_t kCallBytes = 40 * kKiB;
  static constexpr int64_t kTinyBody = 256;

  // What a body takes on its way from the wire to the engine, unless it is made of very many small fields.
  static int64_t BytesForBody(int64_t size);

  Admission(const AdmissionLimits& limits, MemoryManager& memory)
      : max_request_bytes(limits.max_request_bytes),
        peers(limits.PeerBytes(), memory),
        bodies(limits.BodyBytes(), memory),
        queue(limits.max_queue) {}

  // For a new budget. The queue keeps its length.
  void Resize(const AdmissionLimits& limits);

  Counter max_request_bytes;
  Allowance peers;  // Connections and calls.
  Allowance bodies;
  Allowance queue;  // Inference requests that have not started.
};

}  // namespace ballast
