#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "server/admission/endpoint.h"
#include "server/admission/guard.h"

namespace httplib {
class Server;
}

namespace ballast {

// Serves /healthz, /readyz and /metrics on a few threads of its own.
class HttpServer {
 public:
  // Sets the endpoint's port to the one it got. Throws kFailedPrecondition if it cannot listen.
  HttpServer(Endpoint& endpoint, const Guard& guard, std::function<bool()> ready,
             std::function<std::string()> metrics);
  ~HttpServer();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace ballast
