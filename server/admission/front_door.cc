#include "server/admission/front_door.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>
#include <string>
#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"
#include "server/admission/frame_scanner.h"
#include "server/admission/peer_user.h"

namespace ballast {
namespace {

constexpr uint64_t kStopKey = 0;
constexpr uint64_t kListenerKey = 1;
constexpr size_t kChunkBytes = 16 * kKiB;

[[noreturn]] void FailSystem(std::string_view what) {
  const int error = errno;
  Fail(ErrorCode::kUnavailable, "cannot {}: {}", what, SystemMessage(error));
}

std::pair<Descriptor, Descriptor> SocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
    FailSystem("make a socket pair");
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
  Connection(Allowance::Grant grant, Socket outer, Socket inner, MessageSizes& sizes, uint64_t key)
      : charge(std::move(grant)), client(std::move(outer)), server(std::move(inner)), scanner(sizes, key) {}

  // Replies first, so that gRPC's last words reach a client that is still sending.
  bool Pump() {
    last_use = Clock::now();
    return Relay(server, client, to_client, nullptr) && Relay(client, server, to_server, &scanner);
  }

  Allowance::Grant charge;
  Socket client;
  Socket server;
  FrameScanner scanner;
  std::string to_client;
  std::string to_server;
  Clock::time_point last_use = Clock::now();
};

FrontDoor::FrontDoor(Admission& admission, MessageSizes& sizes, std::function<void(Descriptor)> hand_over)
    : admission_(admission),
      sizes_(sizes),
      hand_over_(std::move(hand_over)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_event_(eventfd(0, EFD_CLOEXEC)),
      next_key_(kListenerKey + 1) {
  Watch(stop_event_.get(), kStopKey, EPOLLIN);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

FrontDoor::~FrontDoor() {
  thread_.request_stop();
  eventfd_write(stop_event_.get(), 1);
  thread_.join();
  for (const auto& [key, connection] : connections_) connection->Pump();
}

void FrontDoor::Open(Descriptor listener, const Guard& guard) {
  const std::scoped_lock lock(mutex_);
  tls_ = guard.grpc_tls;
  asks_users_ = guard.knows_users();
  listener_ = std::move(listener);
  Watch(listener_.get(), kListenerKey, EPOLLIN);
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

void FrontDoor::Watch(int fd, uint64_t key, uint32_t events) const {
  epoll_event event{.events = events | EPOLLET, .data = {.u64 = key}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) FailSystem("watch a socket");
}

// A gRPC client connects again at its next call.
bool FrontDoor::CloseIdlest(Clock::duration least_idle) {
  auto idlest = connections_.end();
  Clock::time_point before = Clock::now() - least_idle;
  for (auto entry = connections_.begin(); entry != connections_.end(); ++entry) {
    const Connection& connection = *entry->second;
    if (connection.last_use > before || !connection.to_client.empty() || sizes_.HasCalls(entry->first))
      continue;
    idlest = entry;
    before = connection.last_use;
  }
  if (idlest == connections_.end()) return false;
  connections_.erase(idlest);
  return true;
}

// Half of the allowance is left to calls, and to HTTP.
bool FrontDoor::IsCrowded() const {
  return !connections_.empty() &&
         2 * std::ssize(connections_) * connections_.rbegin()->second->charge.amount() >
             admission_.peers.capacity();
}

void FrontDoor::Adopt(Descriptor client, const TlsContext* tls) {
  const auto take = [&] {
    return admission_.peers.TryTake(Allowances::kConnectionBytes + (tls == nullptr ? 0 : Socket::kTlsBytes),
                                    2 * Allowances::kCallBytes);
  };
  std::optional<Allowance::Grant> charge = take();
  while (!charge && CloseIdlest({})) charge = take();
  if (!charge) {
    Fail(ErrorCode::kUnavailable, "connections and calls fill their {} of the budget; raise --memory",
         FormatBytes(admission_.peers.capacity()));
  }
  auto [outer, inner] = SocketPair();
  const uint64_t key = next_key_++;
  Watch(client.get(), key, EPOLLIN | EPOLLOUT);
  Watch(outer.get(), key, EPOLLIN | EPOLLOUT);
  const std::optional<uid_t> user = asks_users_ ? PeerUser(client.get()) : std::nullopt;
  connections_[key] = std::make_unique<Connection>(std::move(*charge), Socket(std::move(client), tls),
                                                   Socket(std::move(outer), nullptr), sizes_, key);
  if (user) sizes_.SetUser(key, *user);
  hand_over_(std::move(inner));
}

void FrontDoor::AcceptAll() {
  while (true) {
    Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client && errno == ECONNABORTED) continue;
    if (!client) return;
    const int on = 1;
    setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    try {
      Adopt(std::move(client), tls_ ? &*tls_ : nullptr);
      refusing_ = false;
    } catch (const Error& error) {
      if (!std::exchange(refusing_, true))
        Log(LogLevel::kWarning, "refusing new connections: {}", error.what());
    }
  }
}

void FrontDoor::Run(const std::stop_token& stop) {
  std::array<epoll_event, 64> events{};
  for (bool crowded = false; !stop.stop_requested();) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), crowded ? 250 : -1);
    const std::scoped_lock lock(mutex_);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const uint64_t key = event.data.u64;
      if (key == kListenerKey) AcceptAll();
      const auto found = connections_.find(key);
      if (found != connections_.end() && !found->second->Pump()) connections_.erase(found);
    }
    crowded = IsCrowded();
    while (crowded && CloseIdlest(std::chrono::seconds(1))) crowded = IsCrowded();
  }
}

}  // namespace ballast
