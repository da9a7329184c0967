#pragma once

#include <chrono>
#include <deque>

#include "core/base/units.h"
#include "core/os/descriptor.h"

namespace ballast {

// Holds new HTTP connections, with no thread and no buffer, until each has sent a request's head. So those
// that say nothing keep nobody waiting. One thread uses it.
class NewConnections {
 public:
  // A head that is `encrypted` cannot be seen, so its first byte will do.
  NewConnections(Descriptor listener, bool encrypted, Clock::duration patience)
      : listener_(std::move(listener)), encrypted_(encrypted), patience_(patience) {}

  // The oldest connection that is ready. It is empty if there is none, after a wait of up to `timeout`.
  Descriptor Next(std::chrono::milliseconds timeout);

 private:
  struct Waiting {
    Descriptor socket;
    Clock::time_point deadline;
    int seen = 0;  // Bytes of its head.
  };

  bool Accept();
  bool IsReady(Waiting& waiting) const;

  Descriptor listener_;
  const bool encrypted_;
  const Clock::duration patience_;
  std::deque<Waiting> waiting_;
};

}  // namespace ballast
