#include "server/http/http_reply.h"

#include <boost/beast/http/status.hpp>

#include "server/http/cross_origin.h"
#include "server/http/http_services.h"

namespace ballast {

HttpReply::HttpReply(Form form, int status, std::string_view type, std::string body, std::string_view headers)
    : form_(form) {
  SetWhole(status, type, std::move(body), headers);
}

// Anyone may ask for one, so it is never copied whole.
HttpReply::HttpReply(Form form, const BuiltInFile& file) : form_(form), progress_{.finished = true} {
  constexpr size_t kPiece = 512;
  SetHead(200, file.type, Format("Content-Length: {}\r\n{}", file.text.size(), file.headers));
  form_.chunked = false;
  text_.AddEach((file.text.size() + kPiece - 1) / kPiece, [text = file.text](size_t index) {
    return std::string(text.substr(index * kPiece, kPiece));
  });
}

HttpReply::HttpReply(Form form, const Error& error) : form_(form) { SetError(error); }

void HttpReply::SetHead(int status, std::string_view type, std::string_view headers) {
  constexpr int kOverloaded = 529;  // Anthropic's own.
  std::string reason = boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(status));
  if (status == kOverloaded) reason = "Overloaded";
  head_ = Format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", status, reason, type, headers);
  if (status == 401) head_ += "WWW-Authenticate: Bearer\r\n";
  if (status == 405) head_ += Format("Allow: {}\r\n", form_.methods);
  if (status == 503 || status == kOverloaded) head_ += "Retry-After: 1\r\n";
  if (!form_.origin.empty()) head_ += CrossOriginHeaders(form_.origin);
  if (!form_.keeps_connection) head_ += "Connection: close\r\n";
  head_ += "\r\n";
  begun_ = true;
}

void HttpReply::SetWhole(int status, std::string_view type, std::string body, std::string_view headers) {
  SetHead(status, type, Format("Content-Length: {}\r\n{}", body.size(), headers));
  form_.chunked = false;
  text_.Add(std::move(body));
  progress_ = {.finished = true};
}

void HttpReply::SetError(const Error& error) {
  if (form_.errors != nullptr) {
    SetWhole(form_.errors->status(error), "application/json", Dump(form_.errors->object(error)));
  } else {
    SetWhole(HttpStatusOf(error), "text/plain", Format("{}\n", error.what()));
  }
}

bool HttpReply::Begin() {
  progress_ = exchange_->TakeProgress();
  if (progress_.parts.empty() && !progress_.finished) return false;
  if (progress_.parts.empty() && progress_.error) {
    SetError(Error(*progress_.error));
    return true;
  }
  // Without the second, nginx would hold a stream back.
  const std::string headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
  SetHead(200, exchange_->type(),
          headers + exchange_->headers() + (form_.chunked ? "Transfer-Encoding: chunked\r\n" : ""));
  return true;
}

bool HttpReply::AddPart() {
  part_ = nullptr;
  if (progress_.parts.empty() && !progress_.finished) progress_ = exchange_->TakeProgress();
  if (!progress_.parts.empty()) {
    part_ = std::move(progress_.parts.front());
    progress_.parts.pop_front();
    part_(text_);
    return true;
  }
  if (!progress_.error) return false;
  if (exchange_->error_event()) {
    exchange_->error_event()(*progress_.error, text_);
  } else {
    text_.Add(Format("data: {}\n\n", Dump(form_.errors->object(*progress_.error))));
  }
  progress_.error.reset();
  return true;
}

std::string HttpReply::Next() {
  if (done_ || (!begun_ && !Begin())) return {};
  std::string bytes = std::exchange(head_, {});
  done_ = form_.head_only;
  if (done_) return bytes;
  std::string slice;
  while (slice.size() < HttpPort::kSliceBytes && (!text_.empty() || AddPart()))
    text_.MoveTo(slice, HttpPort::kSliceBytes);
  done_ = progress_.finished && slice.size() < HttpPort::kSliceBytes;
  if (!form_.chunked) return bytes + slice;
  bytes.reserve(bytes.size() + slice.size() + 16);
  if (!slice.empty()) bytes.append(Format("{:x}\r\n", slice.size())).append(slice).append("\r\n");
  if (done_) bytes += "0\r\n\r\n";
  return bytes;
}

}  // namespace ballast
