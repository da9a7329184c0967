#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "server/grpc/admitted_request.h"
#include "server/http/json_body.h"
#include "server/http/reply_text.h"

namespace ballast {

// One request under /v1. The scheduler's thread posts the parts of its reply, and the port's turns them into
// text as the client reads, so a large reply never exists whole.
class HttpExchange final : public AdmittedRequest {
 public:
  // It is called once, and lasts until all that it has added has been taken.
  using Part = std::function<void(ReplyText&)>;
  struct Progress {
    std::list<Part> parts;
    bool finished = false;
    std::optional<Error> error;
  };
  // What a handler does once it has more memory.
  struct Sequel {
    int64_t bytes = 0;
    std::string because;  // Why it takes so much, as in "has so many choices".
    std::function<void()> run;
  };

  HttpExchange(Admission& admission, RequestStats* inference_stats, std::string owner,
               std::function<void()> wake_engine, std::function<void()> wake_connection)
      : AdmittedRequest(admission, inference_stats, owner),
        owner_(std::move(owner)),
        wake_engine_(std::move(wake_engine)),
        wake_connection_(std::move(wake_connection)) {}

  // For handlers.

  // Makes the reply a stream of server-sent events. Call it before the engine has the request.
  void SendEvents() { events_ = true; }
  void Post(Part part);
  const JsonCost& body_cost() const { return body_cost_; }
  // For a request that keeps more than its body's cost says. The sequel runs after the handler has returned,
  // when the request holds that many bytes in all, and has a handler's duty.
  void Defer(Sequel sequel) { sequel_ = std::move(sequel); }

  // For its body, on the handler's thread.

  // The memory is held until the request has finished.
  void KeepBody(std::shared_ptr<const Grants> memory, JsonCost cost);
  Sequel TakeSequel() { return std::exchange(sequel_, {}); }

  // For the connection, which is woken when there is progress.

  Progress TakeProgress();
  // Only once there has been some.
  bool events() const { return events_; }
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
  const std::function<void()> wake_connection_;
  bool events_ = false;
  std::atomic<bool> cancelled_ = false;
  JsonCost body_cost_;
  std::shared_ptr<const Grants> body_memory_;
  Sequel sequel_;
  std::vector<std::shared_ptr<const Reservation>> reply_charges_;

  mutable std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  Progress progress_;
};

using HttpExchangePtr = std::shared_ptr<HttpExchange>;

// A handler throws, or sees that the exchange gets finished.
struct HttpRoutes {
  using PostHandler = std::function<void(const Field& body, const HttpExchangePtr&)>;
  using GetHandler = std::function<void(const std::string& rest, const HttpExchangePtr&)>;

  // Inference requests, by path. They run on a thread that parses bodies.
  std::map<std::string, PostHandler> posts;
  // These take what follows their path and a slash, which may be nothing. They run on the port's thread, and
  // must not block.
  std::map<std::string, GetHandler> gets;
};

// An error as OpenAI's API gives it.
int HttpStatusOf(const Error& error);
Json ErrorObject(const Error& error);

}  // namespace ballast
