#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "server/grpc/admitted_request.h"
#include "server/http/json_body.h"

namespace ballast {

// Appends to a reply's body.
using BodySink = std::function<void(std::string_view)>;

// One request under /v1. The scheduler's thread posts the parts of its reply, and the connection's writes
// them, so a large reply never exists whole as text.
class HttpExchange final : public AdmittedRequest {
 public:
  using Part = std::function<void(const BodySink&)>;
  struct Progress {
    std::deque<Part> parts;
    bool finished = false;
    std::optional<Error> error;
  };

  HttpExchange(Admission& admission, RequestStats* inference_stats, std::string owner,
               std::function<void()> wake_engine)
      : AdmittedRequest(admission, inference_stats, owner),
        owner_(std::move(owner)),
        wake_engine_(std::move(wake_engine)) {}

  // For handlers.

  // Makes the reply a stream of server-sent events. Call it before the engine has the request.
  void SendEvents() { events_ = true; }
  void Post(Part part);
  // What its parsed body takes.
  int64_t body_bytes = 0;

  // For the connection.

  bool events() const { return events_; }
  // Returns once there are parts or it has finished, or with nothing after a moment.
  Progress Await();
  void Cancel();

  std::string_view owner() const override { return owner_; }
  bool Cancelled() const override { return cancelled_; }
  bool Backlogged() const override;
  void HoldReply(const std::shared_ptr<const Reservation>& charge) override {
    reply_charges_.push_back(charge);
  }
  void Finish(std::optional<Error> error) override;

 private:
  const std::string owner_;
  const std::function<void()> wake_engine_;
  bool events_ = false;
  std::atomic<bool> cancelled_ = false;
  std::vector<std::shared_ptr<const Reservation>> reply_charges_;

  mutable std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  Progress progress_;
};

using HttpExchangePtr = std::shared_ptr<HttpExchange>;

// Each runs on the connection's thread. It throws, or sees that the exchange gets finished.
struct HttpRoutes {
  // Inference requests, by path.
  std::map<std::string, std::function<void(const Field& body, const HttpExchangePtr&)>> posts;
  // These take what follows their path and a slash, which may be nothing.
  std::map<std::string, std::function<void(const std::string& rest, const HttpExchangePtr&)>> gets;
};

// An error as OpenAI's API gives it.
int HttpStatusOf(const Error& error);
Json ErrorObject(const Error& error);

}  // namespace ballast
