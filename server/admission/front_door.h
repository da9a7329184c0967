#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "core/os/descriptor.h"
#include "server/admission/admission.h"
#include "server/admission/guard.h"
#include "server/admission/message_sizes.h"
#include "server/admission/tls.h"

namespace ballast {

// Stands between clients and gRPC, which tells nobody a message's size until it has buffered all of it. One
// thread relays every connection through a FrameScanner, so that a call can be admitted, or refused, by the
// exact size of its message while flow control still keeps that message on the client.
class FrontDoor {
 public:
  // `hand_over` takes gRPC's end of each connection.
  FrontDoor(Peers& peers, MessageSizes& sizes, std::function<void(Descriptor)> hand_over);
  // Passes on what gRPC has already written, and closes every connection.
  ~FrontDoor();

  // Starts to accept connections, and ends their TLS here if the guard has a certificate. Call it once.
  void Open(Descriptor listener, const Guard& guard);
  // Stops accepting. The connections that there are go on.
  void Close();
  // The client's end of a connection from inside the process.
  Descriptor Connect();

 private:
  struct Connection;

  void Run(const std::stop_token& stop);
  void Accept();
  void Adopt(Descriptor client, const TlsContext* tls);

  Peers& peers_;
  MessageSizes& sizes_;
  std::function<void(Descriptor)> hand_over_;
  Poller poller_;

  std::mutex mutex_;  // Guards what follows. It is the outermost lock in the process.
  Descriptor listener_;
  std::optional<TlsContext> tls_;
  bool asks_users_ = false;
  std::map<uint64_t, std::unique_ptr<Connection>> connections_;
  bool refusing_ = false;

  std::jthread thread_;
};

}  // namespace ballast
