#include "server/http_server.h"

// The library buffers a request's head whole, so these bound its memory.
#define CPPHTTPLIB_HEADER_MAX_COUNT 64
#define CPPHTTPLIB_LISTEN_BACKLOG 128
#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <cerrno>
#include <utility>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr size_t kThreads = 4;
constexpr size_t kMostWaiting = 128;
constexpr time_t kTimeoutSeconds = 2;

std::unique_ptr<httplib::Server> MakeServer(const TlsFiles& tls) {
  if (!tls.enabled()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>([&tls](void* context) {
    tls.Configure(*static_cast<SSL_CTX*>(context));
    return true;
  });
}

// Every path but the health checks needs a key, so a route cannot be left open by mistake.
httplib::Server::HandlerResponse Authorize(const Guard& guard, const httplib::Request& request,
                                           httplib::Response& response) {
  try {
    guard.Authorize(
        request.path == "/healthz" || request.path == "/readyz" ? Access::kOpen : Access::kInference,
        request.get_header_value("Authorization"), request.get_header_value("Host"),
        request.get_header_value("Origin"));
    return httplib::Server::HandlerResponse::Unhandled;
  } catch (const Error& error) {
    const bool unknown = error.code() == ErrorCode::kUnauthenticated;
    response.status = unknown ? httplib::Unauthorized_401 : httplib::Forbidden_403;
    if (unknown) response.set_header("WWW-Authenticate", "Bearer");
    response.set_content(Format("{}\n", error.what()), "text/plain");
    return httplib::Server::HandlerResponse::Handled;
  }
}

}  // namespace

HttpServer::HttpServer(Endpoint& endpoint, const Guard& guard, std::function<bool()> ready,
                       std::function<std::string()> metrics)
    : server_(MakeServer(guard.tls)) {
  using httplib::Request;
  using httplib::Response;
  server_->new_task_queue = [] { return new httplib::ThreadPool(kThreads, kThreads, kMostWaiting); };
  // A connection that is kept open would keep its thread.
  server_->set_keep_alive_max_count(1).set_keep_alive_timeout(kTimeoutSeconds);
  server_->set_read_timeout(kTimeoutSeconds).set_write_timeout(kTimeoutSeconds).set_payload_max_length(1024);
  // The default is SO_REUSEPORT, with which a second daemon would share the port unnoticed.
  server_->set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });

  server_->set_pre_routing_handler(
      [&guard](const Request& request, Response& response) { return Authorize(guard, request, response); });
  server_->Get("/healthz", [](const Request& /*request*/, Response& response) {
    response.set_content("ok\n", "text/plain");
  });
  server_->Get("/readyz", [ready = std::move(ready)](const Request& /*request*/, Response& response) {
    const bool is_ready = ready();
    response.status = is_ready ? httplib::OK_200 : httplib::ServiceUnavailable_503;
    response.set_content(is_ready ? "ready\n" : "not ready\n", "text/plain");
  });
  server_->Get("/metrics", [metrics = std::move(metrics)](const Request& /*request*/, Response& response) {
    response.set_content(metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });

  const int port = endpoint.port == 0 ? server_->bind_to_any_port(endpoint.host) : endpoint.port;
  if (port < 0 || (endpoint.port != 0 && !server_->bind_to_port(endpoint.host, port))) {
    const int error = errno;
    FailFile("cannot listen on {}: {}", endpoint.ToString(), SystemMessage(error));
  }
  endpoint.port = port;
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
}

HttpServer::~HttpServer() { server_->stop(); }

}  // namespace ballast
