#include "server/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "server/admission/peer_user.h"

namespace ballast {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr auto kLingering = std::chrono::seconds(2);

}  // namespace

std::optional<uid_t> HttpConnection::User() {
  if (!user_) user_ = PeerUser(fd());
  return user_;
}

void HttpConnection::Allow(int64_t bytes, Clock::duration time) {
  allowed_ = bytes;
  deadline_ = Clock::now() + time;
}

bool HttpConnection::Await(int16_t events, Clock::time_point deadline) const {
  pollfd watched{fd(), events, 0};
  if (stopping_ || Clock::now() >= deadline) return false;
  // TLS may want the other direction, so a wait that finds nothing is worth another try too.
  poll(&watched, 1, kPollMilliseconds);
  return true;
}

bool HttpConnection::AwaitByte() {
  while (unread_.empty()) {
    const int64_t got = socket_.Receive(buffer_);
    if (got == Socket::kClosed || (got == Socket::kWouldBlock && !Await(POLLIN, deadline_))) return false;
    unread_ = {buffer_.data(), static_cast<size_t>(got)};
  }
  return true;
}

int64_t HttpConnection::Read(std::span<char> to) {
  if (allowed_ == 0 || !AwaitByte()) return -1;
  const size_t count = unread_.copy(to.data(), std::min<size_t>(to.size(), allowed_));
  unread_.remove_prefix(count);
  allowed_ -= static_cast<int64_t>(count);
  return static_cast<int64_t>(count);
}

bool HttpConnection::Write(std::string_view bytes) {
  for (Clock::time_point deadline = Clock::now() + stall_timeout_; !bytes.empty();) {
    const int64_t sent = socket_.Send(bytes.substr(0, buffer_.size()));
    if (sent == Socket::kClosed || (sent == Socket::kWouldBlock && !Await(POLLOUT, deadline))) return false;
    if (sent > 0) deadline = Clock::now() + stall_timeout_;
    bytes.remove_prefix(sent);
  }
  return true;
}

bool HttpConnection::Gone() const {
  pollfd watched{fd(), POLLRDHUP, 0};
  return stopping_ || poll(&watched, 1, 0) > 0;
}

void HttpConnection::Linger() {
  shutdown(fd(), SHUT_WR);
  const Clock::time_point deadline = Clock::now() + kLingering;
  while (Await(POLLIN, deadline)) {
    const int64_t got = recv(fd(), buffer_.data(), buffer_.size(), 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return;
  }
}

}  // namespace ballast
