#pragma once

#include <cstdint>

#include "core/base/counter.h"
#include "core/base/units.h"
#include "core/memory/allowances.h"
#include "server/admission/allowance.h"
#include "server/admission/peers.h"
#include "server/admission/request_queue.h"

namespace ballast {

// What requests may hold before the engine has them. It is set aside at start, so reading a request never
// waits for a model, and weights use the room while no request does.
struct Admission {
  static constexpr int64_t kTinyBody = 256;  // A call's own allowance covers it.

  Admission(const Allowances& allowances, int64_t max_queue, MemoryManager& memory)
      : max_request_bytes(allowances.max_request_bytes),
        peers(allowances.peers, memory),
        bodies(allowances.bodies, memory),
        growing(allowances.bodies - Allowances::BytesForBody(allowances.max_request_bytes)),
        queue(max_queue) {}

  // For a new budget. The queue keeps its length.
  void Resize(const Allowances& allowances);

  Counter max_request_bytes;
  Peers peers;
  Allowance bodies;
  // Counts what bodies of unknown size hold of that. It leaves room for the largest, so one can always end.
  Allowance growing;
  RequestQueue queue;
};

}  // namespace ballast
