#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "server/admission/guard.h"
#include "server/http/connection.h"
#include "server/http/http_exchange.h"

namespace ballast {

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

// Reads requests from connections, and answers them. Thread-safe.
class HttpProtocol {
 public:
  explicit HttpProtocol(HttpServices services);
  ~HttpProtocol();

  // Answers one request, and returns whether the connection may carry another. `admit` is called before a
  // request under /v1 is served, and may throw; no other keeps its connection.
  bool Serve(HttpConnection& connection, const std::function<void()>& admit);

  // From now on, requests under /v1 are refused.
  void Drain();
  // None of those is being served.
  bool idle() const;

 private:
  class Router;
  std::unique_ptr<Router> router_;
};

}  // namespace ballast
