#include "server/admission/front_door.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string>
#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"
#include "server/admission/endpoint.h"
#include "server/admission/frame_scanner.h"
#include "server/admission/peer_user.h"

namespace ballast {
namespace {

constexpr size_t kChunkBytes = 16 * kKiB;

std::pair<Descriptor, Descriptor> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    const int error = errno;
    Fail(ErrorCode::kUnavailable, "cannot make a socket pair: {}", SystemMessage(error));
  }
  // What waits there is the kernel's memory, which a cgroup is charged for.
  const int most = kChunkBytes;
  for (const int end : ends) setsockopt(end, SOL_SOCKET, SO_SNDBUF, &most, sizeof(most));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// Copies until either socket would block, holding at most a chunk in `pending`. False once one has closed.
bool Relay(Socket& from, Socket& to, std::string& pending, FrameScanner* scanner) {
  std::array<char, kChunkBytes> chunk;
  while (true) {
    while (!pending.empty()) {
      const int64_t sent = to.Send(pending);
      if (sent <= 0) return sent == Socket::kWouldBlock;
      pending.erase(0, sent);
    }
    const int64_t got = from.Receive(chunk);
    if (got <= 0) {
      pending.shrink_to_fit();
      return got == Socket::kWouldBlock;
    }
    if (scanner == nullptr) {
      pending.assign(chunk.data(), got);
    } else {
      scanner->Scan({chunk.data(), static_cast<size_t>(got)}, pending);
    }
  }
}

}  // namespace

struct FrontDoor::Connection {
  Connection(std::unique_ptr<Peers::Seat> taken, Descriptor outer, Descriptor inner, MessageSizes& sizes)
      : seat(std::move(taken)),
        client(std::move(outer)),
        server(std::move(inner)),
        scanner(sizes, seat->key()) {}

  // Replies first, so that gRPC's last words reach a client that is still sending.
  bool Pump() {
    seat->Touch();
    return Relay(server, client, to_client, nullptr) && Relay(client, server, to_server, &scanner);
  }

  std::unique_ptr<Peers::Seat> seat;  // If it is dismissed, the client connects again at its next call.
  Socket client;
  Socket server;
  FrameScanner scanner;
  std::string to_client;
  std::string to_server;
};

FrontDoor::FrontDoor(Peers& peers, MessageSizes& sizes, std::function<void(Descriptor)> hand_over)
    : peers_(peers),
      sizes_(sizes),
      hand_over_(std::move(hand_over)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

FrontDoor::~FrontDoor() {
  thread_.request_stop();
  poller_.Wake(Poller::kNoKey);
  thread_.join();
  for (const auto& [key, connection] : connections_) connection->Pump();
}

void FrontDoor::Open(Descriptor listener, const Guard& guard) {
  const std::scoped_lock lock(mutex_);
  tls_ = guard.grpc_tls;
  asks_users_ = guard.knows_users();
  listener_ = std::move(listener);
  poller_.Watch(listener_.get(), Poller::kListenerKey);
}

void FrontDoor::Close() {
  const std::scoped_lock lock(mutex_);
  listener_ = {};
}

Descriptor FrontDoor::Connect() {
  auto [outer, inner] = SocketPair();
  const std::scoped_lock lock(mutex_);
  Adopt(std::move(inner), nullptr);
  return std::move(outer);
}

void FrontDoor::Adopt(Descriptor client, const TlsContext* tls) {
  std::unique_ptr<Peers::Seat> seat =
      peers_.Admit(poller_, Allowances::kConnectionBytes + (tls == nullptr ? 0 : Socket::kTlsBytes));
  if (!seat) {
    Fail(ErrorCode::kUnavailable, "connections and calls fill their {} of the budget; raise --memory",
         FormatBytes(peers_.capacity()));
  }
  auto [outer, inner] = SocketPair();
  const uint64_t key = seat->key();
  poller_.Watch(client.get(), key);
  poller_.Watch(outer.get(), key);
  const std::optional<uid_t> user = asks_users_ ? PeerUser(client.get()) : std::nullopt;
  auto connection =
      std::make_unique<Connection>(std::move(seat), std::move(client), std::move(outer), sizes_);
  if (tls != nullptr) connection->client.BeginTls(*tls);
  connections_[key] = std::move(connection);
  if (user) sizes_.SetUser(key, *user);
  hand_over_(std::move(inner));
}

// One at a time, so that a connection which is closed for it is gone before the next comes.
void FrontDoor::Accept() {
  Descriptor client = AcceptClient(listener_);
  if (!client) return;
  poller_.Wake(Poller::kListenerKey);
  try {
    Adopt(std::move(client), tls_ ? &*tls_ : nullptr);
    refusing_ = false;
  } catch (const Error& error) {
    if (!std::exchange(refusing_, true))
      Log(LogLevel::kWarning, "refusing new connections: {}", error.what());
  }
}

void FrontDoor::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const Poller::Event event = poller_.Next(Poller::kForever);
    const std::scoped_lock lock(mutex_);
    if (event.key == Poller::kListenerKey) Accept();
    const auto found = connections_.find(event.key);
    if (found != connections_.end() && (!found->second->Pump() || event.dismissed)) connections_.erase(found);
  }
}

}  // namespace ballast
