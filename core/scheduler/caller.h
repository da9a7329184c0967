#pragma once

#include <memory>
#include <optional>

#include "core/base/error.h"
#include "core/memory/reservation.h"
#include "core/scheduler/request_trace.h"

namespace ballast {

// Whoever waits for a job. All of these are called on the scheduler's thread, and must not block. Cancelled()
// is also asked by a running step, so it must be thread-safe.
class Caller {
 public:
  virtual ~Caller() = default;

  // Whose its conversations and cache entries are. No other owner sees them, or can tell that they are there.
  virtual std::string_view owner() const { return {}; }
  // The job ends before its next step. After this or Backlogged() changes, wake the scheduler.
  virtual bool Cancelled() const { return false; }

  // The caller has not read what it was sent, so the job rests.
  virtual bool Backlogged() const { return false; }

  // The job has left the queue.
  virtual void Started() {}

  // Covers the reply and its copies on the way out. Keep it until they are gone.
  virtual void HoldReply(const std::shared_ptr<const Reservation>& /*charge*/) {}

  // Called once, last, when the job's memory is free again.
  virtual void Finish(std::optional<Error> error) = 0;

  // Where its jobs and their steps record their progress, from any thread. One that stands in for another
  // caller gives that one's.
  virtual RequestTrace& trace() const { return trace_; }

 private:
  mutable RequestTrace trace_;
};

}  // namespace ballast
