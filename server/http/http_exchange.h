#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "server/admission/keys.h"
#include "server/grpc/admitted_request.h"
#include "server/http/json_body.h"
#include "server/http/reply_text.h"
#include "server/http/request_parser.h"

namespace ballast {

// One request to an API. The scheduler's thread posts the parts of its reply, and the port's turns them into
// text as the client reads, so a large reply never exists whole.
class HttpExchange final : public AdmittedRequest {
 public:
  // It is called once, and lasts until all that it has added has been taken.
  using Part = std::function<void(ReplyText&)>;
  using ErrorEvent = std::function<void(const Error&, ReplyText&)>;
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

  HttpExchange(Admission& admission, const RequestStats::Source& source, std::string owner,
               std::function<void()> wake_engine, std::function<void()> wake_connection)
      : AdmittedRequest(admission, source, owner),
        owner_(std::move(owner)),
        wake_engine_(std::move(wake_engine)),
        wake_connection_(std::move(wake_connection)) {}

  // For handlers.

  // Makes the reply a stream of server-sent events. Call it before the engine has the request. If the stream
  // fails once it has begun, the port's thread has `on_error` write its end, or else sends the error as data.
  void SendEvents(ErrorEvent on_error = nullptr);
  // For a reply that is not JSON. `headers` are whole lines. Call it before the first Post().
  void SendAs(std::string_view type, std::string_view headers);
  void Post(Part part);
  const JsonCost& body_cost() const { return body_cost_; }
  // For a reply to hold, if it keeps parts of the request after that has finished.
  const std::shared_ptr<const Grants>& body_memory() const { return body_memory_; }
  // For a request that keeps more than its body's cost says. The sequel runs after the handler has returned,
  // when the request holds that many bytes in all, and has a handler's duty.
  void Defer(Sequel sequel) { sequel_ = std::move(sequel); }

  // For its body, on the handler's thread.

  // The memory is held until the request has finished.
  void KeepBody(std::shared_ptr<const Grants> memory, JsonCost cost);
  Sequel TakeSequel() { return std::exchange(sequel_, {}); }

  // For the connection, which is woken when there is progress.

  Progress TakeProgress();
  // These three, only once there has been some.
  std::string_view type() const { return type_; }
  const std::string& headers() const { return headers_; }
  const ErrorEvent& error_event() const { return error_event_; }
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
  std::string type_ = "application/json";
  std::string headers_;
  ErrorEvent error_event_;
  std::atomic<bool> cancelled_ = false;
  JsonCost body_cost_;
  std::shared_ptr<const Grants> body_memory_;
  Sequel sequel_;
  std::vector<std::shared_ptr<const Reservation>> reply_charges_;

  mutable std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  Progress progress_;
};

using HttpExchangePtr = std::shared_ptr<HttpExchange>;

int HttpStatusOf(const Error& error);
// Short, and in UTF-8.
std::string ErrorMessage(const Error& error);
// As OpenAI's API gives it.
Json ErrorObject(const Error& error);

// The member `timings` of a reply.
Json TimingsObject(const Timings& timings);

// How an API says that a request has failed.
struct ErrorShape {
  int (*status)(const Error&) = HttpStatusOf;
  Json (*object)(const Error&) = ErrorObject;
};

// A file that is built into the daemon.
struct BuiltInFile {
  std::string_view type;
  std::string_view text;
  std::string_view headers;  // Whole lines.
};

// What one path does. A handler throws, or sees that the exchange gets finished.
struct HttpRoute {
  // It runs on the port's thread, and must not block.
  std::function<void(const HttpExchangePtr&)> get;
  // It runs on a thread that parses bodies.
  std::function<void(const Field& body, std::string_view tensors, const HttpExchangePtr&)> post;
  Access access = Access::kInference;
  // A post takes a place in the queue, and is counted in the metrics. Any other may have an empty body.
  bool inference = true;
  // Its body may be compressed, and the bytes of tensors may follow the JSON.
  bool takes_tensors = false;
};

struct HttpRoutes {
  using PostHandler = std::function<void(const Field& body, const HttpExchangePtr&)>;
  using GetHandler = std::function<void(const std::string& rest, const HttpExchangePtr&)>;

  // By path. They hold no data, so they need no key.
  std::map<std::string, BuiltInFile> files;
  // Inference requests, by path.
  std::map<std::string, PostHandler> posts;
  // These take what follows their path and a slash, which may be nothing.
  std::map<std::string, GetHandler> gets;
  // For the other paths, such as those with a model's name in the middle. It gives no handler for a path that
  // it does not know.
  std::function<HttpRoute(const RequestHead&)> match;

  // By the start of a path, of which the longest counts. Where none fits, errors are plain text.
  std::map<std::string, ErrorShape> error_shapes = {{"/v1/", {}}};
  // By the start of a path: why there is no such route.
  std::map<std::string, std::string> absent;
};

}  // namespace ballast
