#pragma once

#include <string>
#include <string_view>

#include "core/os/descriptor.h"

namespace ballast {

// An address to listen on.
struct Endpoint {
  // Reads HOST:PORT, [IPV6]:PORT, or :PORT for every interface. Port 0 is any free one. Throws
  // kInvalidArgument.
  static Endpoint Parse(std::string_view text);

  std::string ToString() const;
  // Whether every address of the host is. Throws kInvalidArgument if it has none.
  bool IsLoopback() const;
  // A non-blocking socket that shares its port with no other. Sets `port` to the one it got. Throws
  // kFailedPrecondition.
  Descriptor Listen();

  std::string host;
  int port = 0;
};

// The next connection, non-blocking. If it is empty, errno says why.
Descriptor AcceptClient(const Descriptor& listener);

}  // namespace ballast
