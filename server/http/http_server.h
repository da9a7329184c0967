#pragma once

#include <cstdint>
#include <map>
#include <thread>

#include "server/admission/endpoint.h"
#include "server/http/connection.h"
#include "server/http/http_services.h"

namespace ballast {

// The HTTP port. One thread has every connection, and waits for none of them.
class HttpServer {
 public:
  // Sets the endpoint's port to the one it got. Throws kFailedPrecondition if it cannot listen.
  HttpServer(Endpoint& endpoint, HttpServices services);
  ~HttpServer();

  // From now on, requests to the APIs are refused.
  void Drain() { port_.draining = true; }
  // None of those is being served.
  bool idle() const { return port_.active == 0; }

 private:
  void Run(const std::stop_token& stop);
  void Attend(const Poller::Event& event);
  void Accept();
  void WakeThoseDue();

  HttpPort port_;
  const Descriptor listener_;
  const int64_t most_connections_;

  // The port's thread's.
  Descriptor unseated_;  // A client that waits for room, as those behind it do in the kernel.
  bool accept_later_ = false;
  std::map<uint64_t, HttpConnection> connections_;

  std::jthread thread_;
};

}  // namespace ballast
