#include "server/admission/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses Resolve(const Endpoint& endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code =
          getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found)) {
    FailArgument("cannot resolve {}: {}", Quoted(endpoint.host), gai_strerror(code));
  }
  return {found, freeaddrinfo};
}

bool IsLoopbackAddress(const addrinfo& address) {
  if (address.ai_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr.s_addr) >> 24 ==
         IN_LOOPBACKNET;
}

// Left alone, the kernel lets each connection hold megabytes of what has not been read, and a cgroup is
// charged for them. Connections inherit these from their listener. The kernel doubles the two sizes.
bool BoundSocketBuffers(int listener) {
  const auto set = [listener](int level, int option, int bytes) {
    return setsockopt(listener, level, option, &bytes, sizeof(bytes)) == 0;
  };
  set(IPPROTO_TCP, TCP_NOTSENT_LOWAT, 16 << 10);  // Some sandboxes lack it.
  return set(SOL_SOCKET, SO_RCVBUF, 64 << 10) && set(SOL_SOCKET, SO_SNDBUF, 128 << 10);
}

}  // namespace

Endpoint Endpoint::Parse(std::string_view text) {
  text = Trimmed(text);
  const size_t colon = text.rfind(':');
  const int64_t port =
      colon == std::string_view::npos ? -1 : ParseInteger(text.substr(colon + 1)).value_or(-1);
  std::string_view host = text.substr(0, colon);
  if (port < 0 || port > 65535 || host.find('/') != std::string_view::npos) {
    FailArgument("{} is not HOST:PORT, like 127.0.0.1:8001", Quoted(text));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {host.empty() ? "0.0.0.0" : std::string(host), static_cast<int>(port)};
}

std::string Endpoint::ToString() const {
  return host.find(':') == std::string::npos ? Format("{}:{}", host, port) : Format("[{}]:{}", host, port);
}

bool Endpoint::IsLoopback() const {
  const Addresses addresses = Resolve(*this);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    if (!IsLoopbackAddress(*address)) return false;
  }
  return true;
}

Descriptor Endpoint::Listen() {
  const Addresses addresses = Resolve(*this);
  // Of a name's addresses, IPv4 is the one that every client tries.
  const addrinfo* address = addresses.get();
  while (address->ai_family != AF_INET && address->ai_next != nullptr) address = address->ai_next;

  Descriptor listener(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  sockaddr_in6 bound{};  // Its port lies where sockaddr_in's does.
  socklen_t size = sizeof(bound);
  if (!listener || setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      !BoundSocketBuffers(listener.get()) ||
      bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    const int error = errno;
    FailFile("cannot listen on {}: {}", ToString(), SystemMessage(error));
  }
  port = ntohs(bound.sin6_port);
  return listener;
}

Descriptor AcceptClient(const Descriptor& listener) {
  while (true) {
    Descriptor client(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    const int on = 1;
    if (client) setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (client || errno != ECONNABORTED) return client;
  }
}

}  // namespace ballast
