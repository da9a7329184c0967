#include "server/http/new_connections.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <string_view>
#include <thread>
#include <vector>

namespace ballast {
namespace {

// Past this, the oldest gives way.
constexpr size_t kMostWaitings = 1024;

void WakeAt(int socket, int bytes) { setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes)); }

}  // namespace

bool NewConnections::Accept() {
  Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!client) return false;
  const int on = 1;
  setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (waiting_.size() == kMostWaitings) waiting_.pop_front();
  waiting_.push_back({std::move(client), Clock::now() + patience_});
  return true;
}

// So is one that has closed, or that does not speak HTTP.
bool NewConnections::IsReady(Waiting& waiting) const {
  std::array<char, 8 * kKiB> buffer;
  const auto got = static_cast<int>(recv(waiting.socket.get(), buffer.data(), buffer.size(), MSG_PEEK));
  if (encrypted_ || got <= waiting.seen || got == std::ssize(buffer) || buffer[0] < 'A' || buffer[0] > 'Z')
    return true;
  const std::string_view head(buffer.data(), got);
  waiting.seen = got;
  return head.find("\n\r\n") != std::string_view::npos || head.find("\n\n") != std::string_view::npos;
}

Descriptor NewConnections::Next(std::chrono::milliseconds timeout) {
  while (!waiting_.empty() && waiting_.front().deadline < Clock::now()) waiting_.pop_front();
  std::vector<pollfd> watched;
  watched.reserve(waiting_.size() + 1);
  for (const Waiting& waiting : waiting_) watched.push_back({waiting.socket.get(), POLLIN, 0});
  watched.push_back({listener_.get(), POLLIN, 0});
  if (poll(watched.data(), watched.size(), static_cast<int>(timeout.count())) <= 0) return {};
  for (auto waiting = waiting_.begin(); waiting != waiting_.end(); ++waiting) {
    if (watched[waiting - waiting_.begin()].revents == 0) continue;
    const bool ready = IsReady(*waiting);
    WakeAt(waiting->socket.get(), ready ? 1 : waiting->seen + 1);
    if (!ready) continue;
    Descriptor socket = std::move(waiting->socket);
    waiting_.erase(waiting);
    return socket;
  }
  if (watched.back().revents != 0 && !Accept())
    std::this_thread::sleep_for(timeout);  // It may be out of descriptors.
  return {};
}

}  // namespace ballast
