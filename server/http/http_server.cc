#include "server/http/http_server.h"

#include <pthread.h>

#include <cerrno>

#include "core/base/log.h"
#include "core/os/process.h"

namespace ballast {
namespace {

constexpr auto kTick = std::chrono::milliseconds(250);
constexpr int kAcceptsInTurn = 32;

}  // namespace

HttpServer::HttpServer(Endpoint& endpoint, HttpServices services)
    : port_(std::move(services)),
      listener_(endpoint.Listen()),
      // The other descriptors are left for models' files, and for gRPC.
      most_connections_(ReadProcessUsage().descriptor_limit / 2) {
  port_.poller->Watch(listener_.get(), Poller::kListenerKey);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

HttpServer::~HttpServer() {
  // Requests that the engine has just ended are told so.
  for (int waits = 0; waits < 20 && !idle(); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  thread_.request_stop();
  port_.poller->Wake(Poller::kNoKey);
  thread_.join();
  connections_.clear();
  port_.small_bodies->Stop();
  port_.large_bodies->Stop();
}

void HttpServer::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "http");
  for (Clock::time_point last_tick = Clock::now(); !stop.stop_requested();) {
    const Poller::Event event =
        port_.poller->Next(connections_.empty() && !accept_later_ ? Poller::kForever : kTick);
    try {
      Attend(event);
    } catch (...) {
      Log(LogLevel::kWarning, "an HTTP connection has failed: {}", CurrentError().what());
      connections_.erase(event.key);
    }
    if (Clock::now() - last_tick < kTick) continue;
    last_tick = Clock::now();
    WakeThoseDue();
  }
}

void HttpServer::Attend(const Poller::Event& event) {
  if (event.key == Poller::kListenerKey) Accept();
  const auto found = connections_.find(event.key);
  if (found != connections_.end() && (event.dismissed || !found->second.Advance(event.hung_up)))
    connections_.erase(found);
}

void HttpServer::Accept() {
  Peers& peers = port_.admission.peers;
  accept_later_ = true;
  for (int accepts = 0; accepts < kAcceptsInTurn; ++accepts) {
    if (!unseated_) unseated_ = AcceptClient(listener_);
    if (!unseated_) {
      const int error = errno;
      accept_later_ = error != EAGAIN;
      if (error == EMFILE && peers.CloseIdlest(HttpConnection::kGrace)) break;
      return;
    }
    std::unique_ptr<Peers::Seat> seat =
        peers.Admit(*port_.poller, HttpConnection::kIdleBytes, HttpConnection::kGrace);
    if (!seat) return;
    const uint64_t key = seat->key();
    Descriptor client = std::exchange(unseated_, {});
    port_.poller->Watch(client.get(), key);
    connections_.try_emplace(key, port_, std::move(seat), std::move(client));
    if (std::ssize(connections_) > most_connections_) {
      peers.CloseIdlest(HttpConnection::kGrace);
      break;
    }
  }
  port_.poller->Wake(Poller::kListenerKey);
}

void HttpServer::WakeThoseDue() {
  if (accept_later_) port_.poller->Wake(Poller::kListenerKey);
  const Clock::time_point now = Clock::now();
  for (const auto& [key, connection] : connections_) {
    if (connection.deadline() <= now) port_.poller->Wake(key);
  }
}

}  // namespace ballast
