#pragma once

#include <memory>
#include <span>

#include "core/base/replaceable.h"
#include "core/os/file.h"

struct ssl_ctx_st;
struct ssl_st;

namespace ballast {

// A certificate chain and its private key, in PEM files.
struct TlsFiles {
  bool enabled() const { return !certificate.empty(); }
  // Gives a server's context these, and TLS 1.2 or later with no session kept. Throws kFailedPrecondition.
  void Configure(ssl_ctx_st& context) const;

  Path certificate;
  Path key;
};

// What a server shares among its TLS connections.
class TlsContext {
 public:
  enum class Protocol : uint8_t { kHttp1, kHttp2 };

  TlsContext(TlsFiles files, Protocol protocol);

  // Reads the files again, for later connections of every copy. If it throws, nothing has changed.
  void Reload();

 private:
  friend class Socket;

  TlsFiles files_;
  Protocol protocol_;
  Replaceable<ssl_ctx_st> context_;
};

// One end of a non-blocking connection, in the clear or as a TLS server.
class Socket {
 public:
  // What TLS adds to a connection, at the height of its handshake.
  static constexpr int64_t kTlsBytes = 64 << 10;
  static constexpr int64_t kWouldBlock = 0;
  static constexpr int64_t kClosed = -1;

  explicit Socket(Descriptor fd) : fd_(std::move(fd)) {}

  // Call it before any bytes are moved. Throws kUnavailable.
  void BeginTls(const TlsContext& tls);

  int fd() const { return fd_.get(); }
  // Each returns how many bytes it has moved, or one of the above. After kWouldBlock, send the same bytes
  // again.
  int64_t Send(std::span<const char> bytes);
  int64_t Receive(std::span<char> bytes);

 private:
  int64_t Outcome(int64_t result) const;

  Descriptor fd_;
  std::shared_ptr<ssl_st> session_;
};

}  // namespace ballast
