#include "server/admission/frame_scanner.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// From RFC 9113.
constexpr size_t kHeaderBytes = 9;
constexpr uint8_t kData = 0;
constexpr uint8_t kHeaders = 1;
constexpr uint8_t kContinuation = 9;
constexpr uint8_t kEndStream = 0x1;
constexpr uint8_t kEndHeaders = 0x4;
constexpr uint8_t kPadded = 0x8;

void AppendTicketFrame(Ticket ticket, std::string& out) {
  const std::string value = Format("{}.{}", ticket.connection, ticket.stream);
  // An HPACK literal that is not indexed, so both ends' tables stay as the client believes them to be.
  const std::string field = '\0' + (static_cast<char>(kTicketHeader.size()) + std::string(kTicketHeader)) +
                            static_cast<char>(value.size()) + value;
  out += {'\0', '\0', static_cast<char>(field.size()), kContinuation, kEndHeaders};
  for (const int shift : {24, 16, 8, 0}) out += static_cast<char>(ticket.stream >> shift);
  out += field;
}

}  // namespace

std::optional<Ticket> ParseTicket(std::string_view text) {
  const size_t dot = text.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::optional<int64_t> connection = ParseInteger(text.substr(0, dot));
  const std::optional<int64_t> stream = ParseInteger(text.substr(dot + 1));
  if (!connection || !stream) return std::nullopt;
  return Ticket{static_cast<uint64_t>(*connection), static_cast<uint32_t>(*stream)};
}

void FrameScanner::Scan(std::string_view in, std::string& out) {
  while (!in.empty()) {
    const std::string_view part = in.substr(0, unread_ > 0 ? unread_ : kHeaderBytes - header_.size());
    in.remove_prefix(part.size());
    if (unread_ > 0) {
      if (type_ == kData) ScanData(part);
      unread_ -= std::ssize(part);
      out += part;
    } else {
      header_ += part;
      if (header_.size() < kHeaderBytes) return;
      BeginFrame(out);
    }
    if (unread_ == 0) EndFrame(out);
  }
}

void FrameScanner::BeginFrame(std::string& out) {
  unread_ = ReadBigEndian(std::string_view(header_).substr(0, 3));
  type_ = header_[3];
  flags_ = header_[4];
  stream_ = ReadBigEndian(std::string_view(header_).substr(5)) & 0x7fffffff;
  padding_ = (flags_ & kPadded) != 0 ? std::nullopt : std::optional(0);
  if (type_ == kHeaders && stream_ > newest_stream_) {
    newest_stream_ = stream_;
    opening_ = true;
    sizes_.Open(ticket());
  }
  if (opening_) header_[4] = static_cast<char>(flags_ & ~kEndHeaders);
  out += header_;
  header_.clear();
}

void FrameScanner::ScanData(std::string_view payload) {
  int64_t unread = unread_;
  if (!padding_) {
    padding_ = static_cast<uint8_t>(payload.front());
    payload.remove_prefix(1);
    --unread;
  }
  if (unread > *padding_) sizes_.PostData(ticket(), payload.substr(0, unread - *padding_));
}

void FrameScanner::EndFrame(std::string& out) {
  if (opening_ && (flags_ & kEndHeaders) != 0) {
    opening_ = false;
    AppendTicketFrame(ticket(), out);
  }
  if ((type_ == kData || type_ == kHeaders) && (flags_ & kEndStream) != 0) sizes_.PostEnd(ticket());
}

}  // namespace ballast
