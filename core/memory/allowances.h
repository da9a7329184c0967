#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/base/units.h"
#include "core/memory/reservation.h"

namespace ballast {

// What the operator has set of the limits on requests.
struct RequestLimits {
  std::optional<int64_t> max_request_bytes;  // Unset, it follows the budget.
  int64_t max_queue = 256;
};

// What a budget of the host sets aside before any model has a byte. The daemon commits these amounts, and the
// estimator adds them up. None of them changes the size of a step or of a slice, so none changes an answer.
//
// Each grows with the budget, and together they grow more slowly than it does: a larger budget always leaves
// more for models.
struct Allowances {
  // What one slice of weights can pin, wherever it starts. Slices are the same at every budget, so this is
  // too.
  static constexpr int64_t kWindowBytes = 12 * kMiB;
  // With their buffers, and for a call a tiny body.
  static constexpr int64_t kConnectionBytes = 48 * kKiB;
  static constexpr int64_t kCallBytes = 40 * kKiB;
  // How far one start's measurement of the runtime may be from the next. Advice on a budget adds it.
  static constexpr int64_t kFloorNoise = 4 * kMiB;

  explicit Allowances(int64_t budget, const RequestLimits& limits = {});

  // What a body takes on its way from the wire to the engine, unless it is made of very many small fields.
  static int64_t BytesForBody(int64_t size);

  // For requests that the engine does not have yet.
  int64_t admission() const { return peers + bodies; }
  // What the models' shares leave out, for the slice in use and the pages that are read ahead of it.
  int64_t streaming() const { return kWindowBytes + read_ahead; }

  // What the runtime may grow by before it is measured again, as when code runs for the first time.
  int64_t headroom = 0;
  // What is left for any request once models have taken what never leaves.
  int64_t working = 0;
  // Pages that load while a slice is in use. It is not committed: they take only room that is free.
  int64_t read_ahead = 0;

  int64_t max_request_bytes = 0;
  int64_t peers = 0;   // Connections and calls.
  int64_t bodies = 0;  // Requests, from the wire to the engine.
};

// The working room of a large budget, and of a GPU's at any size.
inline constexpr int64_t kLeastWorkingBytes = 16 * kMiB;
int64_t WorkingBytes(DeviceId device, int64_t budget);

// The smallest budget, in whole MiB, that covers what is `needed` at that budget.
int64_t SmallestBudget(const std::function<int64_t(int64_t budget)>& needed);

// Weights come back far more cheaply than state is recomputed, so the caches never give way to them. This
// cap, on each, is what leaves them room.
inline constexpr int64_t kRoomPerCacheByte = 4;

}  // namespace ballast
