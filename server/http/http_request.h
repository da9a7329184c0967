#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http/http_reply.h"
#include "server/http/request_body.h"
#include "server/http/request_parser.h"

namespace ballast {

// One request, from the first byte of its head to the last of its reply. It never blocks, and knows nothing
// of sockets. If it ends early, its work is cancelled. Only the port's thread uses it.
class HttpRequest {
 public:
  enum class Need : uint8_t {
    kInput,
    kOutput,   // What it has put out is to be sent.
    kWaking,   // It waits for memory or for the engine, and its connection will be woken.
    kNothing,  // It is over.
  };

  // `key` is its connection's. `user` tells who is at the other end of that.
  HttpRequest(HttpPort& port, uint64_t key, std::function<std::optional<uid_t>()> user);
  HttpRequest(const HttpRequest&) = delete;
  HttpRequest& operator=(const HttpRequest&) = delete;
  ~HttpRequest();

  // Removes what it uses of `input`. `output` must be empty.
  Need Advance(std::string& input, std::string& output);
  // When the input that it needs is late.
  Clock::time_point deadline() const { return deadline_; }
  // That input is late, or will never come. False if it has nothing to say about that.
  bool GiveUp();

  // Whether it has a charge of its own, which covers its connection's buffers too. If not, what it takes.
  bool charged() const { return use_ != nullptr; }
  int64_t uncharged_bytes() const { return kKiB + (reply_ ? 0 : 2 * parser_.used()); }
  // Once it is over.
  bool keeps_connection() const { return reply_->keeps_connection() && !port_.draining; }

 private:
  void Route(const RequestHead& head);
  void Authorize(const RequestHead& head, Access needed);
  void AnswerProbe(const std::string& path);
  void AnswerScrape();
  void BeginGet(const RequestHead& head, const HttpRoute& route);
  void BeginPost(const RequestHead& head, HttpRoute route);
  void Charge(int64_t bytes, Peers::Rank rank);
  void BeginExchange();
  std::function<void()> Waker() const;
  // Nothing once the body is whole.
  std::optional<Need> ReadBody(std::string& input, std::string& output);
  HttpReply::Form form() const;
  void Refuse(const Error& error);

  HttpPort& port_;
  const uint64_t key_;
  const std::function<std::optional<uid_t>()> user_;
  std::unique_ptr<Peers::Use> use_;
  std::optional<Allowance::Grant> scrape_;
  RequestParser parser_;
  Clock::time_point deadline_;
  std::optional<Clock::time_point> paused_;  // Since when its body has waited for memory.
  HttpReply::Form form_;
  bool owes_continue_ = false;
  std::string owner_;
  std::string inference_route_;  // Empty for any other request.
  HttpExchangePtr exchange_;
  std::shared_ptr<RequestBody> body_;  // While it is being read.
  std::optional<HttpReply> reply_;
};

}  // namespace ballast
