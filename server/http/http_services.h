#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "core/base/worker.h"
#include "server/admission/guard.h"
#include "server/http/http_exchange.h"

namespace ballast {

// What the rest of the daemon gives the HTTP port.
struct HttpServices {
  const Guard& guard;
  Admission& admission;
  RequestStats& stats;
  const HttpRoutes& routes;
  std::function<bool()> live;
  std::function<bool()> ready;
  std::function<std::string()> metrics;
  std::function<void()> wake_engine;
  Clock::duration stall_timeout;
};

// What the port's connections share. Thread-safe. A request that the engine has may outlast the port, so it
// keeps no reference to this.
struct HttpPort : HttpServices {
  // The most that is read, or made ready to write, at a time.
  static constexpr size_t kSliceBytes = 8 * kKiB;

  explicit HttpPort(HttpServices services) : HttpServices(std::move(services)) {}

  const std::shared_ptr<Poller> poller = std::make_shared<Poller>();
  // They parse bodies and run their handlers. With two, a small body never waits for a large one.
  const std::shared_ptr<Worker> small_bodies = std::make_shared<Worker>(1, [] {}, "small bodies");
  const std::shared_ptr<Worker> large_bodies = std::make_shared<Worker>(1, [] {}, "large bodies");
  // Replies to /metrics that are being sent. So few are within the runtime's charge.
  Allowance scrapes{16};

  std::atomic<bool> draining = false;
  std::atomic<int64_t> active = 0;  // Requests to the APIs.
};

}  // namespace ballast
