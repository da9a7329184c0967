#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "core/base/units.h"
#include "server/admission/tls.h"

namespace ballast {

// One HTTP client, with blocking calls that are bounded in bytes and in time. One thread uses it.
class HttpConnection {
 public:
  // Every wait ends once `stopping` is true. A write may make no progress for up to `stall_timeout`.
  HttpConnection(Socket socket, const std::atomic<bool>& stopping, Clock::duration stall_timeout)
      : socket_(std::move(socket)), stopping_(stopping), stall_timeout_(stall_timeout) {}

  int fd() const { return socket_.fd(); }
  // The user of this machine at its other end, if there is one.
  std::optional<uid_t> User();

  // From now on, reading fails past that many bytes or that much time.
  void Allow(int64_t bytes, Clock::duration time);
  // False if no byte comes within the time allowed.
  bool AwaitByte();
  // How many bytes it has read, or -1.
  int64_t Read(std::span<char> to);
  bool Write(std::string_view bytes);
  // The client has closed its end, or the daemon is stopping.
  bool Gone() const;
  // Discards what the client is still sending, for a moment, so that it gets the reply and not a reset.
  void Linger();

 private:
  bool Await(int16_t events, Clock::time_point deadline) const;

  Socket socket_;
  const std::atomic<bool>& stopping_;
  const Clock::duration stall_timeout_;
  std::optional<uid_t> user_;
  int64_t allowed_ = 0;
  Clock::time_point deadline_;
  std::array<char, 16 * kKiB> buffer_{};
  std::string_view unread_;
};

}  // namespace ballast
