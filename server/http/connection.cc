#include "server/http/connection.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "core/base/arithmetic.h"
#include "server/admission/peer_user.h"

namespace ballast {
namespace {

constexpr int kStepsInTurn = 32;
constexpr auto kSilenceTimeout = std::chrono::seconds(15);
// Longer than clients and proxies keep one, so that they close first.
constexpr auto kIdleTimeout = std::chrono::minutes(2);
constexpr auto kLingering = std::chrono::seconds(5);

}  // namespace

HttpConnection::HttpConnection(HttpPort& port, std::unique_ptr<Peers::Seat> seat, Descriptor client)
    : port_(port),
      seat_(std::move(seat)),
      socket_(std::move(client)),
      awaits_tls_(port.guard.http_tls.has_value()),
      deadline_(Clock::now() + kSilenceTimeout),
      patience_(deadline_) {}

bool HttpConnection::Advance(bool hung_up) {
  hung_up_ = hung_up_ || hung_up;
  Step step = Step::kGoOn;
  for (int steps = 0; steps < kStepsInTurn && step == Step::kGoOn; ++steps) step = TakeStep();
  if (step == Step::kGoOn) port_.poller->Wake(seat_->key());
  return step != Step::kClose && Settle();
}

HttpConnection::Step HttpConnection::TakeStep() {
  if (awaits_tls_) return BeginTls();
  if (lingering_) return Linger();
  if (!output_.empty()) return Send();
  return request_ || !input_.empty() ? Serve() : Receive();
}

HttpConnection::Step HttpConnection::WaitUntil(Clock::time_point deadline) {
  deadline_ = deadline;
  return Clock::now() < deadline ? Step::kWait : Step::kClose;
}

// A session takes far more than the rest of a connection, so it waits for the client's first byte.
HttpConnection::Step HttpConnection::BeginTls() {
  if (hung_up_ || Clock::now() >= patience_) return Step::kClose;
  char first = 0;
  if (recv(socket_.fd(), &first, 1, MSG_PEEK) <= 0) return Step::kWait;
  if (!seat_->Resize(kIdleBytes + Socket::kTlsBytes, kGrace)) {
    deadline_ = Clock::now();  // So it tries again shortly.
    return Step::kWait;
  }
  charged_bytes_ = bare_bytes_ = kIdleBytes + Socket::kTlsBytes;
  seat_->Touch();
  socket_.BeginTls(*port_.guard.http_tls);
  awaits_tls_ = false;
  return Step::kGoOn;
}

HttpConnection::Step HttpConnection::Serve() {
  if (!request_) {
    seat_->Touch();
    request_ = std::make_unique<HttpRequest>(port_, seat_->key(), [this] {
      if (!user_) user_ = PeerUser(socket_.fd());
      return user_;
    });
  }
  switch (request_->Advance(input_, output_)) {
    case HttpRequest::Need::kInput:
      return Receive();
    case HttpRequest::Need::kOutput:
      patience_ = Clock::now() + port_.stall_timeout;
      return Send();
    case HttpRequest::Need::kWaking:
      return hung_up_ ? Step::kClose : WaitUntil(Clock::time_point::max());
    case HttpRequest::Need::kNothing:
      break;
  }
  return EndRequest();
}

HttpConnection::Step HttpConnection::Receive() {
  std::array<char, HttpPort::kSliceBytes> slice;
  const int64_t got = socket_.Receive(slice);
  if (got > 0) {
    input_.append(slice.data(), got);
    return Step::kGoOn;
  }
  if (got == Socket::kWouldBlock && WaitUntil(request_ ? request_->deadline() : patience_) == Step::kWait)
    return Step::kWait;
  return request_ && request_->GiveUp() ? Step::kGoOn : Step::kClose;
}

HttpConnection::Step HttpConnection::Send() {
  const int64_t sent = socket_.Send(output_);
  if (sent == Socket::kClosed) return Step::kClose;
  if (sent == Socket::kWouldBlock) return WaitUntil(patience_);
  output_.erase(0, sent);
  patience_ = Clock::now() + port_.stall_timeout;
  return Step::kGoOn;
}

HttpConnection::Step HttpConnection::EndRequest() {
  lingering_ = !request_->keeps_connection();
  request_ = nullptr;
  patience_ = Clock::now() + (lingering_ ? kLingering : kIdleTimeout);
  if (lingering_) {
    input_.clear();
    shutdown(socket_.fd(), SHUT_WR);
  }
  return Step::kGoOn;
}

// Discards what the client is still sending, for a moment, so that it gets the reply and not a reset.
HttpConnection::Step HttpConnection::Linger() {
  std::array<char, 8 * HttpPort::kSliceBytes> discarded;
  const int64_t got = recv(socket_.fd(), discarded.data(), discarded.size(), 0);
  if (got == 0 || (got < 0 && errno != EAGAIN) || WaitUntil(patience_) == Step::kClose) return Step::kClose;
  return got > 0 ? Step::kGoOn : Step::kWait;
}

bool HttpConnection::Settle() {
  int64_t held = request_ ? request_->uncharged_bytes() : 0;
  for (std::string* buffer : {&input_, &output_}) {
    if (buffer->empty()) {
      buffer->shrink_to_fit();
    } else {
      held += static_cast<int64_t>(buffer->capacity());
    }
  }
  const int64_t bytes = bare_bytes_ + (request_ && request_->charged() ? 0 : RoundUp(held, 4 * kKiB));
  return std::exchange(charged_bytes_, bytes) == bytes || seat_->Resize(bytes);
}

}  // namespace ballast
