#include "server/http/request_parser.h"

#include <boost/beast/http/basic_parser.hpp>

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>

#include "core/base/error.h"

namespace ballast {
namespace {

[[noreturn]] void FailLongHead() {
  FailArgument("the request's head is longer than {} bytes", RequestParser::kLongestHead);
}

}  // namespace

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    const bool escaped = text[at] == '%' && digits.size() == 2 &&
                         std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    decoded += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return decoded;
}

// Beast's way to take a message in a form of one's own is to derive from its parser.
class RequestParser::Parser final : public boost::beast::http::basic_parser<true> {
 public:
  Parser() {
    header_limit(kLongestHead);
    body_limit(boost::none);  // The caller has one.
  }

  // Returns how much of it has been used.
  size_t Put(std::string_view input) {
    Status status;
    const size_t count = put(boost::asio::const_buffer(input.data(), input.size()), status);
    if (status == boost::beast::http::error::header_limit) FailLongHead();
    if (status && status != boost::beast::http::error::need_more)
      FailArgument("the request is not valid HTTP/1.1: {}", status.message());
    return count;
  }

  RequestHead head;
  std::string* body = nullptr;

 private:
  using Header = boost::beast::http::field;
  using Status = boost::beast::error_code;
  using Text = boost::beast::string_view;

  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       Status& /*status*/) override {
    head.method = method;
    head.sent_path = target.substr(0, target.find_first_of("?#"));
    head.path = PercentDecoded(head.sent_path);
    head.is_http_1_1 = version == 11;
  }

  void on_field_impl(Header header, Text name, Text value, Status& /*status*/) override {
    switch (header) {
      case Header::authorization:
        head.authorization = value;
        break;
      case Header::host:
        head.host = value;
        break;
      case Header::origin:
        head.origin = value;
        break;
      case Header::content_length:
        if (value.contains(',')) FailArgument("the request's Content-Length is a list");
        break;
      case Header::transfer_encoding:
        if (Lowercase(value) != "chunked" || !head.is_http_1_1)
          FailArgument("the request's Transfer-Encoding must be chunked alone, in HTTP/1.1");
        break;
      default:
        if (!NoteOther(Lowercase(name), value)) return;
    }
    if (!seen_.insert(Lowercase(name)).second) FailArgument("the request has {} twice", Quoted(name));
  }

  // Returns whether it may come only once.
  bool NoteOther(std::string_view name, std::string_view value) {
    if (name == "x-api-key") {
      api_key_ = value;
      return true;
    }
    if (name == "inference-header-content-length") {
      head.json_length = value;
      return true;
    }
    if (name == "expect") head.expects_continue = head.is_http_1_1 && Lowercase(value) == "100-continue";
    if (name == "content-encoding" && Lowercase(value) != "identity")
      head.encoding += (head.encoding.empty() ? "" : ", ") + Lowercase(value);
    if (name == "content-type" && Lowercase(value).starts_with("multipart/form-data")) head.is_form = true;
    if (name == "access-control-request-method") head.is_preflight = head.method == "OPTIONS";
    if (name == "access-control-request-headers") head.wanted_headers = value;
    if (name == "sec-fetch-site" && value == "cross-site") head.is_cross_site = true;
    if (name == "ballast-daemon") head.is_routed = true;
    return false;
  }

  void on_header_impl(Status& /*status*/) override {
    if (head.authorization.empty() && !api_key_.empty()) head.authorization = "Bearer " + api_key_;
    if (chunked()) return;
    head.length = std::min<uint64_t>(content_length().value_or(0), std::numeric_limits<int64_t>::max());
  }

  size_t on_body_impl(Text data, Status& /*status*/) override {
    body->append(data.data(), data.size());
    return data.size();
  }

  size_t on_chunk_body_impl(uint64_t /*remaining*/, Text data, Status& status) override {
    return on_body_impl(data, status);
  }

  void on_response_impl(int /*code*/, Text /*reason*/, int /*version*/, Status& /*status*/) override {}
  void on_trailer_field_impl(Header /*header*/, Text /*name*/, Text /*value*/, Status& /*status*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, Status& /*status*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Status& /*status*/) override {}
  void on_finish_impl(Status& /*status*/) override {}

  std::set<std::string> seen_;  // Of those that may come only once.
  std::string api_key_;
};

RequestParser::RequestParser() : parser_(std::make_unique<Parser>()) {}
RequestParser::~RequestParser() = default;

std::optional<RequestHead> RequestParser::ReadHead(std::string& input) {
  // Some clients end a body with an empty line that its length does not count.
  if (used_ == 0 && input == "\r") return std::nullopt;
  if (used_ == 0 && input.starts_with("\r\n")) {
    input.erase(0, 2);
    used_ = 2;
  }
  const size_t count = parser_->Put(input);
  const std::string_view lines(input.data(), count);
  if (lines.find("\n ") != std::string_view::npos || lines.find("\n\t") != std::string_view::npos)
    FailArgument("a header of the request is folded over several lines");
  input.erase(0, count);
  used_ += static_cast<int64_t>(count);
  if (!parser_->is_header_done()) return std::nullopt;
  return std::move(parser_->head);
}

void RequestParser::ReadBody(std::string& input, std::string& body) {
  parser_->body = &body;
  std::string_view rest = input;
  while (!rest.empty() && !done()) {
    const size_t count = parser_->Put(rest);
    if (count == 0) break;
    rest.remove_prefix(count);
    used_ += static_cast<int64_t>(count);
  }
  if (!done() && rest.size() > 4096) FailArgument("a line between the body's chunks is too long");
  input.erase(0, input.size() - rest.size());
}

bool RequestParser::keeps_connection() const { return done() && parser_->keep_alive(); }
bool RequestParser::done() const { return parser_->is_done(); }

}  // namespace ballast
