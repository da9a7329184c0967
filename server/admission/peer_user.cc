#include "server/admission/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

#include "core/base/format.h"
#include "core/os/file.h"

namespace ballast {
namespace {

// One end of a connection, in network byte order. An IPv4 address is the first word.
struct SocketEnd {
  uint8_t family = 0;
  uint16_t port = 0;
  std::array<uint32_t, 4> address{};
};

std::optional<SocketEnd> EndOf(int connection, decltype(&getsockname) name) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  if (name(connection, reinterpret_cast<sockaddr*>(&storage), &size) != 0) return std::nullopt;
  if (storage.ss_family == AF_INET) {
    const auto& four = reinterpret_cast<const sockaddr_in&>(storage);
    return SocketEnd{AF_INET, four.sin_port, {four.sin_addr.s_addr}};
  }
  if (storage.ss_family != AF_INET6) return std::nullopt;
  const auto& six = reinterpret_cast<const sockaddr_in6&>(storage);
  SocketEnd end{AF_INET6, six.sin6_port};
  std::memcpy(end.address.data(), &six.sin6_addr, sizeof(end.address));
  if (IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return SocketEnd{AF_INET, end.port, {end.address[3]}};
  return end;
}

// A socket that no process holds has no inode, and is shown as root's. A listener is what the kernel finds
// when there is no such connection.
bool IsHeld(uint64_t inode, int state) { return inode != 0 && state != TCP_LISTEN; }

std::optional<uid_t> AskKernel(const SocketEnd& peer, const SocketEnd& own) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{};
  question.header = {
      .nlmsg_len = sizeof(question), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  question.body = {.sdiag_family = peer.family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U};
  inet_diag_sockid& id = question.body.id;
  id.idiag_sport = peer.port;
  id.idiag_dport = own.port;
  std::memcpy(id.idiag_src, peer.address.data(), sizeof(id.idiag_src));
  std::memcpy(id.idiag_dst, own.address.data(), sizeof(id.idiag_dst));
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool answered = kernel && send(kernel.get(), &question, sizeof(question), 0) == sizeof(question) &&
                        recv(kernel.get(), &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer) &&
                        answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  if (!answered || !IsHeld(answer.body.idiag_inode, answer.body.idiag_state)) return std::nullopt;
  return answer.body.idiag_uid;
}

// As /proc/net/tcp writes it, or /proc/net/tcp6 if `six`.
std::string Listed(const SocketEnd& end, bool six) {
  std::array<uint32_t, 4> words = end.address;
  if (six && end.family == AF_INET) words = {0, 0, htonl(0xffff), end.address[0]};
  std::string text;
  for (size_t i = 0; i < (six ? 4 : 1); ++i) text += Format("{:08X}", words[i]);
  return Format("{}:{:04X}", text, ntohs(end.port));
}

std::optional<uid_t> SearchTable(const SocketEnd& peer, const SocketEnd& own, bool six) {
  const std::string ends = Format(" {} {} ", Listed(peer, six), Listed(own, six));
  std::ifstream table(six ? "/proc/net/tcp6" : "/proc/net/tcp");
  for (std::string line; std::getline(table, line);) {
    const size_t at = line.find(ends);
    if (at == std::string::npos) continue;
    std::istringstream fields(line.substr(at + ends.size()));
    int state = 0;
    uid_t user = 0;
    uint64_t inode = 0;
    std::string skipped;
    fields >> std::hex >> state >> skipped >> skipped >> skipped >> std::dec >> user >> skipped >> inode;
    if (fields && IsHeld(inode, state)) return user;
  }
  return std::nullopt;
}

}  // namespace

std::optional<uid_t> PeerUser(int connection) {
  const std::optional<SocketEnd> peer = EndOf(connection, getpeername);
  const std::optional<SocketEnd> own = EndOf(connection, getsockname);
  if (!peer || !own) return std::nullopt;
  std::optional<uid_t> user = AskKernel(*peer, *own);
  // Sandboxes, and kernels without the tcp_diag module, have only the tables, which take milliseconds to
  // read.
  if (!user && peer->family == AF_INET) user = SearchTable(*peer, *own, false);
  if (!user) user = SearchTable(*peer, *own, true);
  return user;
}

}  // namespace ballast
