#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "server/admission/endpoint.h"
#include "server/http/http_protocol.h"
#include "server/http/new_connections.h"

namespace ballast {

// The HTTP port, with a thread for each connection. A few connections at a time are within the runtime's
// charge, which is enough for health checks and scrapes. One that makes a request under /v1 is charged as a
// peer from then on, and so leaves its place among those few to another.
class HttpServer {
 public:
  // Sets the endpoint's port to the one it got. Throws kFailedPrecondition if it cannot listen.
  HttpServer(Endpoint& endpoint, HttpServices services);
  ~HttpServer();

  void Drain() { protocol_.Drain(); }
  bool idle() const { return protocol_.idle(); }

 private:
  struct Worker {
    std::optional<Allowance::Grant> charge;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  void Accept();
  void Serve(Descriptor client, Worker& worker);
  void LeaveUncharged();

  Allowance& peers_;
  const Clock::duration stall_timeout_;
  std::optional<TlsContext> tls_;
  HttpProtocol protocol_;
  NewConnections new_connections_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards the count.
  std::condition_variable vacated_;
  int uncharged_ = 0;

  std::list<Worker> workers_;  // The accepting thread's.
  std::jthread acceptor_;
};

}  // namespace ballast
