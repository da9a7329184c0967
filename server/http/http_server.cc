#include "server/http/http_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "core/base/log.h"

namespace ballast {
namespace {

constexpr int kMostUncharged = 16;
// Its stack, its buffers, a request's head, and the parts of a stream that wait to be written.
constexpr int64_t kConnectionBytes = 192 * kKiB;
// Longer than clients keep one, so that they close first.
constexpr auto kIdleTimeout = std::chrono::seconds(15);
constexpr auto kPollInterval = std::chrono::milliseconds(50);

}  // namespace

HttpServer::HttpServer(Endpoint& endpoint, HttpServices services)
    : peers_(services.admission.peers),
      stall_timeout_(services.stall_timeout),
      tls_(services.guard.http_tls),
      protocol_(std::move(services)),
      new_connections_(endpoint.Listen(), tls_.has_value(), kIdleTimeout),
      acceptor_([this] { Accept(); }) {}

HttpServer::~HttpServer() {
  // Requests that the engine has just ended are told so.
  for (int waits = 0; waits < 20 && !idle(); ++waits) std::this_thread::sleep_for(kPollInterval);
  stopping_ = true;
}

void HttpServer::Accept() {
  while (!stopping_) {
    workers_.remove_if([](const Worker& worker) { return worker.done.load(); });
    std::unique_lock lock(mutex_);
    if (!vacated_.wait_for(lock, kPollInterval, [this] { return uncharged_ < kMostUncharged; })) continue;
    lock.unlock();
    Descriptor client = new_connections_.Next(kPollInterval);
    if (!client) continue;
    lock.lock();
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread =
          std::jthread([this, &worker, own = std::move(client)]() mutable { Serve(std::move(own), worker); });
      ++uncharged_;
    } catch (const std::system_error& error) {
      workers_.pop_back();
      Log(LogLevel::kWarning, "cannot start a thread for an HTTP connection: {}", error.what());
    }
  }
}

void HttpServer::LeaveUncharged() {
  const std::scoped_lock lock(mutex_);
  --uncharged_;
  vacated_.notify_one();
}

void HttpServer::Serve(Descriptor client, Worker& worker) {
  const auto admit = [&] {
    if (worker.charge) return;
    worker.charge =
        peers_.TryTake(kConnectionBytes + (tls_ ? Socket::kTlsBytes : 0), Admission::kLeftForHealth);
    if (!worker.charge)
      Fail(ErrorCode::kUnavailable, "connections fill their {} of the budget; try again, or raise --memory",
           FormatBytes(peers_.capacity()));
    LeaveUncharged();
  };
  try {
    HttpConnection connection(Socket(std::move(client), tls_ ? &*tls_ : nullptr), stopping_, stall_timeout_);
    while (protocol_.Serve(connection, admit)) {
      connection.Allow(0, kIdleTimeout);
      if (!connection.AwaitByte()) break;
    }
    connection.Linger();
  } catch (...) {
    Log(LogLevel::kWarning, "an HTTP connection has failed: {}", CurrentError().what());
  }
  if (!worker.charge) LeaveUncharged();
  worker.done = true;
}

}  // namespace ballast
