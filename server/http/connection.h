#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/admission/tls.h"
#include "server/http/http_request.h"

namespace ballast {

// One HTTP client: moves bytes between its socket and its requests, one request after another. It never
// blocks, and between requests it has no buffer. Only the port's thread uses it.
class HttpConnection {
 public:
  // With no TLS and no request.
  static constexpr int64_t kIdleBytes = 2 * kKiB;
  // A client that has only just come is about to speak, so it is not closed for another that has.
  static constexpr auto kGrace = std::chrono::seconds(1);

  // The seat has kIdleBytes.
  HttpConnection(HttpPort& port, std::unique_ptr<Peers::Seat> seat, Descriptor client);

  // Does what it can without waiting, or its share of that. False once it is to be closed.
  bool Advance(bool hung_up);
  // When it is to be advanced even if nothing has happened.
  Clock::time_point deadline() const { return deadline_; }

 private:
  enum class Step : uint8_t { kGoOn, kWait, kClose };

  Step TakeStep();
  Step BeginTls();
  Step Serve();
  Step Receive();
  Step Send();
  Step EndRequest();
  Step Linger();
  Step WaitUntil(Clock::time_point deadline);
  // Frees the buffers that are empty, and has the rest charged. False if there is no room.
  bool Settle();

  HttpPort& port_;
  const std::unique_ptr<Peers::Seat> seat_;
  int64_t bare_bytes_ = kIdleBytes;
  int64_t charged_bytes_ = kIdleBytes;
  Socket socket_;
  std::optional<uid_t> user_;
  bool awaits_tls_;
  bool hung_up_ = false;
  bool lingering_ = false;
  Clock::time_point deadline_;
  Clock::time_point patience_;  // For what it is doing, unless that is to read a request.
  std::unique_ptr<HttpRequest> request_;
  std::string input_;
  std::string output_;
};

}  // namespace ballast
