#include "server/http/lobby.h"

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
constexpr size_t kMostGuests = 1024;

void WakeAt(int socket, int bytes) { setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes)); }

}  // namespace

bool Lobby::Accept() {
  Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!client) return false;
  const int on = 1;
  setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (guests_.size() == kMostGuests) guests_.pop_front();
  guests_.push_back({std::move(client), Clock::now() + patience_});
  return true;
}

// So is one that has closed, or that does not speak HTTP.
bool Lobby::IsReady(Guest& guest) const {
  std::array<char, 8 * kKiB> buffer;
  const auto got = static_cast<int>(recv(guest.socket.get(), buffer.data(), buffer.size(), MSG_PEEK));
  if (encrypted_ || got <= guest.seen || got == std::ssize(buffer) || buffer[0] < 'A' || buffer[0] > 'Z')
    return true;
  const std::string_view head(buffer.data(), got);
  guest.seen = got;
  return head.find("\n\r\n") != std::string_view::npos || head.find("\n\n") != std::string_view::npos;
}

Descriptor Lobby::Next(std::chrono::milliseconds timeout) {
  while (!guests_.empty() && guests_.front().deadline < Clock::now()) guests_.pop_front();
  std::vector<pollfd> watched;
  watched.reserve(guests_.size() + 1);
  for (const Guest& guest : guests_) watched.push_back({guest.socket.get(), POLLIN, 0});
  watched.push_back({listener_.get(), POLLIN, 0});
  if (poll(watched.data(), watched.size(), static_cast<int>(timeout.count())) <= 0) return {};
  for (auto guest = guests_.begin(); guest != guests_.end(); ++guest) {
    if (watched[guest - guests_.begin()].revents == 0) continue;
    const bool ready = IsReady(*guest);
    WakeAt(guest->socket.get(), ready ? 1 : guest->seen + 1);
    if (!ready) continue;
    Descriptor socket = std::move(guest->socket);
    guests_.erase(guest);
    return socket;
  }
  if (watched.back().revents != 0 && !Accept())
    std::this_thread::sleep_for(timeout);  // It may be out of descriptors.
  return {};
}

}  // namespace ballast
