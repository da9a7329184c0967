#include "server/http/http_protocol.h"

#include <httplib.h>

#include <future>

namespace ballast {
namespace {

using httplib::Request;
using httplib::Response;

constexpr int64_t kLongestHead = 32 * kKiB;
constexpr auto kHeadTimeout = std::chrono::seconds(2);
constexpr size_t kChunkBytes = 16 * kKiB;

class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(HttpConnection& connection) : connection_(connection) {}

  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  ssize_t read(char* to, size_t size) override { return connection_.Read({to, size}); }
  ssize_t write(const char* from, size_t size) override {
    return connection_.Write({from, size}) ? static_cast<ssize_t>(size) : -1;
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return connection_.fd(); }
  time_t duration() const override { return 0; }

 private:
  HttpConnection& connection_;
};

// The request that this thread is serving.
struct Turn {
  HttpConnection& connection;
  const std::function<void()>& admit;
  std::string owner;
  bool admitted = false;
  bool keeps_connection = false;
  HttpExchangePtr exchange;
};
thread_local Turn* turn = nullptr;

bool IsApi(const Request& request) { return request.path.starts_with("/v1/"); }

void SendError(const Request& request, const Error& error, Response& response) {
  response.status = HttpStatusOf(error);
  if (response.status == httplib::Unauthorized_401) response.set_header("WWW-Authenticate", "Bearer");
  if (response.status == httplib::ServiceUnavailable_503) response.set_header("Retry-After", "1");
  IsApi(request) ? response.set_content(Dump(ErrorObject(error)), "application/json")
                 : response.set_content(Format("{}\n", error.what()), "text/plain");
}

HttpExchange::Progress AwaitProgress() {
  while (!turn->connection.Gone()) {
    if (HttpExchange::Progress progress = turn->exchange->Await();
        progress.finished || !progress.parts.empty())
      return progress;
  }
  throw CancelledError();
}

// Throws if the client has gone.
void WriteBody(HttpExchange::Progress& progress, httplib::DataSink& sink) {
  std::string chunk;
  const auto flush = [&] {
    if (!chunk.empty() && !sink.write(chunk.data(), chunk.size())) throw CancelledError();
    chunk.clear();
  };
  const BodySink append = [&](std::string_view text) {
    for (; !text.empty(); text.remove_prefix(std::min(text.size(), kChunkBytes))) {
      chunk += text.substr(0, kChunkBytes);
      if (chunk.size() >= kChunkBytes) flush();
    }
  };
  for (;; progress = AwaitProgress()) {
    for (; !progress.parts.empty(); progress.parts.pop_front()) progress.parts.front()(append);
    if (progress.error) append(Format("data: {}\n\n", Dump(ErrorObject(*progress.error))));
    flush();
    if (progress.finished) return;
  }
}

// The status waits for the first part, so that a request which is refused gets its own.
void Reply(const Request& request, Response& response) {
  const auto progress = std::make_shared<HttpExchange::Progress>(AwaitProgress());
  if (progress->error && progress->parts.empty()) throw Error(*progress->error);
  const auto provide = [progress](size_t /*offset*/, httplib::DataSink& sink) {
    try {
      WriteBody(*progress, sink);
    } catch (...) {
      return false;
    }
    sink.done();
    return true;
  };
  const std::string type = turn->exchange->events() ? "text/event-stream" : "application/json";
  response.status = httplib::OK_200;
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");  // Else nginx would hold a stream back.
  turn->keeps_connection = request.version == "HTTP/1.1";
  turn->keeps_connection ? response.set_chunked_content_provider(type, provide)
                         : response.set_content_provider(type, provide);
}

Allowance::Grant AwaitGrant(Allowance& bodies, int64_t bytes) {
  const auto promise = std::make_shared<std::promise<Allowance::Grant>>();
  std::future<Allowance::Grant> granted = promise->get_future();
  bodies.Take(bytes, turn, [promise](Allowance::Grant grant) { promise->set_value(std::move(grant)); });
  while (granted.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (!turn->connection.Gone()) continue;
    bodies.Withdraw(turn);
    throw CancelledError();
  }
  return granted.get();
}

}  // namespace

// The library parses and writes HTTP. Its own sockets and threads are not used, since they bound neither the
// size of a request's head nor the time that it takes to arrive.
class HttpProtocol::Router final : public httplib::Server {
 public:
  explicit Router(HttpServices services) : services_(std::move(services)) {
    svr_sock_ = 0;  // Else it takes itself for stopped.
    set_payload_max_length(std::numeric_limits<size_t>::max());
    set_keep_alive_timeout(10).set_keep_alive_max_count(1000);
    set_exception_handler(
        [](const Request& request, Response& response, const std::exception_ptr& /*error*/) {
          SendError(request, CurrentError(), response);
        });
    set_post_routing_handler([](const Request& /*request*/, Response& response) {
      if (turn->keeps_connection || response.has_header("Connection")) return;
      response.headers.erase("Keep-Alive");
      response.set_header("Connection", "close");
    });
    set_pre_routing_handler([this](const Request& request, Response& response) {
      return Route(request, response) ? HandlerResponse::Handled : HandlerResponse::Unhandled;
    });
    for (const auto& [path, handle] : services_.routes.posts) {
      Post(path, [this, &handler = handle](const Request& request, Response& response,
                                           const httplib::ContentReader& reader) {
        Start(&services_.stats, [&] { handler(Field(ReadBody(request, reader)), turn->exchange); });
        Reply(request, response);
      });
    }
  }

  bool Serve(HttpConnection& connection, const std::function<void()>& admit) {
    Turn own{connection, admit};
    turn = &own;
    ConnectionStream stream(connection);
    connection.Allow(kLongestHead, kHeadTimeout);
    bool closed = false;
    const bool served = process_request(stream, "", 0, "", 0, false, closed,
                                        [](Request& request) { request.ranges.clear(); });
    if (own.exchange) own.exchange->Cancel();
    if (own.admitted) --active;
    turn = nullptr;
    return served && !closed && own.keeps_connection && !draining;
  }

  std::atomic<bool> draining = false;
  std::atomic<int64_t> active = 0;

 private:
  // False for a request whose body is to be read. Every path but the health checks needs a key, so a route
  // cannot be left open by mistake.
  bool Route(const Request& request, Response& response) {
    turn->connection.Allow(0, {});
    const std::string& path = request.path;
    try {
      const bool health = path == "/healthz" || path == "/readyz";
      if (!health) Authorize(request);
      if (IsApi(request)) return RouteApi(request, response);
      if (!health && path != "/metrics") FailRoute(request);
      RequireMethod(request, "GET");
      response.status = httplib::OK_200;
      if (path == "/metrics") {
        response.set_content(services_.metrics(), "text/plain; version=0.0.4; charset=utf-8");
      } else if (path == "/healthz") {
        AnswerProbe(services_.live(), "ok\n", "the scheduler is making no progress\n", response);
      } else {
        AnswerProbe(services_.ready(), "ready\n", "not ready\n", response);
      }
    } catch (...) {
      SendError(request, CurrentError(), response);
    }
    return true;
  }

  void Authorize(const Request& request) const {
    const Guard& guard = services_.guard;
    turn->owner = guard.Authorize(
        Access::kInference,
        {request.get_header_value("Authorization"), request.get_header_value("Host"),
         request.get_header_value("Origin"), guard.knows_users() ? turn->connection.User() : std::nullopt});
  }

  static void AnswerProbe(bool passes, const char* yes, const char* no, Response& response) {
    if (!passes) response.status = httplib::ServiceUnavailable_503;
    response.set_content(passes ? yes : no, "text/plain");
  }

  bool RouteApi(const Request& request, Response& response) {
    turn->admit();
    turn->admitted = true;
    ++active;
    if (draining) throw StoppingError();
    if (services_.routes.posts.contains(request.path)) {
      RequireMethod(request, "POST");
      if (request.is_multipart_form_data() ||
          request.get_header_value("Content-Encoding", "identity") != "identity")
        FailArgument("the body must be plain JSON, neither a form nor compressed");
      if (!request.has_header("Transfer-Encoding") && request.get_header_value_u64("Content-Length") == 0)
        FailArgument("the body is empty, and must be JSON");
      return false;
    }
    for (const auto& [path, handle] : services_.routes.gets) {
      if (request.path != path && !request.path.starts_with(path + "/")) continue;
      RequireMethod(request, "GET");
      Start(nullptr, [&, &prefix = path, &handler = handle] {
        handler(request.path.substr(std::min(prefix.size() + 1, request.path.size())), turn->exchange);
      });
      Reply(request, response);
      return true;
    }
    FailRoute(request);
  }

  [[noreturn]] static void FailRoute(const Request& request) {
    Fail(ErrorCode::kNotFound, "there is no route {}", Quoted(request.path));
  }

  static void RequireMethod(const Request& request, std::string_view method) {
    if (request.method != method && (request.method != "HEAD" || method != "GET"))
      Fail(ErrorCode::kUnimplemented, "{} takes only {}", Quoted(request.path), method);
  }

  void Start(RequestStats* stats, const std::function<void()>& handle) {
    turn->exchange =
        std::make_shared<HttpExchange>(services_.admission, stats, turn->owner, services_.wake_engine);
    try {
      handle();
    } catch (...) {
      turn->exchange->Finish(CurrentError());
    }
  }

  Json ReadBody(const Request& request, const httplib::ContentReader& reader) const {
    HttpExchange& exchange = *turn->exchange;
    exchange.RequirePlace();
    const size_t limit = services_.admission.max_request_bytes;
    const bool chunked = request.has_header("Transfer-Encoding");
    const size_t size = chunked ? limit : request.get_header_value_u64("Content-Length");
    const auto refuse = [limit] {
      Fail(ErrorCode::kResourceExhausted,
           "the request is larger than the limit of {}; raise --max-request-bytes",
           FormatBytes(static_cast<int64_t>(limit)));
    };
    if (size > limit) refuse();
    exchange.HoldBody(
        AwaitGrant(services_.admission.bodies, Allowances::BytesForBody(static_cast<int64_t>(size))));

    turn->connection.Allow(static_cast<int64_t>(chunked ? 2 * size + kLongestHead : size),
                           services_.stall_timeout);
    std::string text;
    text.reserve(size);
    bool fits = true;
    const bool whole = reader([&](const char* data, size_t count) {
      return (fits = text.size() + count <= size) && !text.append(data, count).empty();
    });
    turn->connection.Allow(0, {});
    if (!fits) refuse();
    if (!whole)
      Fail(ErrorCode::kDeadlineExceeded,
           "the body is cut short, or took longer to arrive than --stall-timeout allows");
    exchange.body_bytes = JsonParsingBytes(text);
    exchange.Cover(exchange.body_bytes, "has such long strings or so many values");
    return ParseJsonBody(text);
  }

  const HttpServices services_;
};

HttpProtocol::HttpProtocol(HttpServices services) : router_(std::make_unique<Router>(std::move(services))) {}
HttpProtocol::~HttpProtocol() = default;

bool HttpProtocol::Serve(HttpConnection& connection, const std::function<void()>& admit) {
  return router_->Serve(connection, admit);
}
void HttpProtocol::Drain() { router_->draining = true; }
bool HttpProtocol::idle() const { return router_->active == 0; }

}  // namespace ballast
