#pragma once

#include <cstdint>

#include "core/base/counter.h"
#include "core/base/units.h"
#include "core/memory/allowances.h"
#include "server/admission/allowance.h"
#include "server/admission/request_queue.h"

namespace ballast {

// What requests may hold before the engine has them. It is set aside at start, so reading a request never
// waits for a model, and weights use the room while no request does.
struct Admission {
  static constexpr int64_t kTinyBody = 256;  // A call's own allowance covers it.
  // Of the peers' allowance: only gRPC connections and health checks may take it.
  static constexpr int64_t kLeftForHealth = 512 * kKiB;

  Admission(const Allowances& allowances, int64_t max_queue, MemoryManager& memory)
      : max_request_bytes(allowances.max_request_bytes),
        peers(allowances.peers, memory),
        bodies(allowances.bodies, memory),
        queue(max_queue) {}

  // For a new budget. The queue keeps its length.
  void Resize(const Allowances& allowances);

  Counter max_request_bytes;
  Allowance peers;  // Connections and calls.
  Allowance bodies;
  RequestQueue queue;
};

}  // namespace ballast
