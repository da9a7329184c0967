#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/admission/message_sizes.h"

namespace ballast {

// The request header through which a call learns its ticket. The last one is the scanner's.
inline constexpr std::string_view kTicketHeader = "ballast-ticket";
std::optional<Ticket> ParseTicket(std::string_view text);

// Follows the HTTP/2 frames that one client sends. It posts their data to the sizes, and adds a ticket to
// each request's headers. It changes nothing else and judges nothing: gRPC sees every fault.
class FrameScanner {
 public:
  FrameScanner(MessageSizes& sizes, uint64_t connection) : sizes_(sizes), connection_(connection) {}
  FrameScanner(const FrameScanner&) = delete;
  FrameScanner& operator=(const FrameScanner&) = delete;
  ~FrameScanner() { sizes_.CloseConnection(connection_); }

  // Takes the next bytes, cut anywhere, and appends to `out` what gRPC is to get.
  void Scan(std::string_view in, std::string& out);

 private:
  void BeginFrame(std::string& out);
  void ScanData(std::string_view payload);
  void EndFrame(std::string& out);
  Ticket ticket() const { return {connection_, stream_}; }

  MessageSizes& sizes_;
  const uint64_t connection_;
  uint32_t newest_stream_ = 0;
  bool opening_ = false;  // The headers of the newest stream have begun, and not ended.

  // The frame that is passing. The client's greeting passes as the first payload.
  std::string header_;
  int64_t unread_ = 24;
  uint8_t type_ = 0xff;
  uint8_t flags_ = 0;
  uint32_t stream_ = 0;
  std::optional<int64_t> padding_;  // Of a data frame, once it is known.
};

}  // namespace ballast
