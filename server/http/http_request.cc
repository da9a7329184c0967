#include "server/http/http_request.h"

#include "server/grpc/status.h"
#include "server/http/cross_origin.h"
#include "server/http/route_search.h"

namespace ballast {
namespace {

constexpr auto kHeadTimeout = std::chrono::seconds(15);
// A slice of input and one of output, the exchange, and the engine's job before it has begun.
constexpr int64_t kRequestBytes = 32 * kKiB;

// As the header Allow lists them.
std::string_view MethodsOf(const HttpRoute& route) {
  if (!route.post) return "GET, HEAD";
  return route.get ? "GET, HEAD, POST" : "POST";
}

// Its path, without a model's name.
std::string RouteName(const HttpRoutes& routes, const std::string& path) {
  return routes.posts.contains(path) ? path : "/v2/models/NAME" + Printable(path.substr(path.rfind('/')));
}

}  // namespace

HttpRequest::HttpRequest(HttpPort& port, uint64_t key, std::function<std::optional<uid_t>()> user)
    : port_(port), key_(key), user_(std::move(user)), deadline_(Clock::now() + kHeadTimeout) {}

HttpRequest::~HttpRequest() {
  if (!exchange_) return;
  if (!reply_ || !reply_->done() || form_.head_only) exchange_->Cancel();
  port_.admission.bodies.Withdraw(exchange_.get());
  --port_.active;
}

HttpRequest::Need HttpRequest::Advance(std::string& input, std::string& output) {
  try {
    if (!reply_ && !body_) {
      const std::optional<RequestHead> head = parser_.ReadHead(input);
      if (!head) return Need::kInput;
      input.shrink_to_fit();
      Route(*head);
    }
    if (body_) {
      if (const std::optional<Need> need = ReadBody(input, output)) return *need;
    }
  } catch (...) {
    Refuse(CurrentError());
  }
  output = reply_->Next();
  if (!output.empty()) return Need::kOutput;
  return reply_->done() ? Need::kNothing : Need::kWaking;
}

bool HttpRequest::GiveUp() {
  if (!body_) return false;
  Refuse({ErrorCode::kDeadlineExceeded,
          "the body is cut short, or took longer to arrive than --stall-timeout allows"});
  return true;
}

// If part of the request is unread, the next one's start is unknown.
HttpReply::Form HttpRequest::form() const {
  HttpReply::Form result = form_;
  result.keeps_connection = form_.chunked && parser_.keeps_connection() && !port_.draining;
  return result;
}

// Nobody else has the exchange yet.
void HttpRequest::Refuse(const Error& error) {
  body_ = nullptr;
  if (exchange_) {
    exchange_->Finish(error);
  } else if (!inference_route_.empty()) {
    port_.stats.LogRefusal(inference_route_, StatusName(error));
  }
  reply_.emplace(form(), error);
}

// Every path but the health checks and the built-in files needs a key, so a route cannot be left open by
// mistake.
void HttpRequest::Route(const RequestHead& head) {
  HttpRoute route = FindRoute(port_.routes, head);
  form_ = {.errors = ErrorShapeOf(port_.routes, head.path),
           .methods = MethodsOf(route),
           .origin = port_.guard.origins.Find(head.origin),
           .head_only = head.method == "HEAD",
           .chunked = head.is_http_1_1};
  // A browser sends no key with it. Whatever the path, the page can then read why its request has failed.
  if (head.is_preflight) {
    reply_.emplace(form(), 200, "text/plain", "", PreflightHeaders(head, form_.origin));
    return;
  }
  if (head.method == "POST" && route.post && route.inference)
    inference_route_ = RouteName(port_.routes, head.path);
  const bool probe = IsProbe(head.path);
  const auto file = port_.routes.files.find(head.path);
  if (!probe && file == port_.routes.files.end()) {
    Authorize(head, route.access);
    if (head.path != "/metrics" && !route.get && !route.post) FailRoute(port_.routes, head.path);
  }
  const bool gets = (head.method == "GET" || form_.head_only) && (route.get || !route.post);
  if (!gets && (head.method != "POST" || !route.post))
    Fail(ErrorCode::kUnimplemented, "{} takes only {}", Quoted(head.path), form_.methods);

  if (probe) {
    AnswerProbe(head.path);
  } else if (file != port_.routes.files.end()) {
    reply_.emplace(form(), file->second);
  } else if (head.path == "/metrics") {
    AnswerScrape();
  } else if (port_.draining) {
    throw StoppingError();
  } else if (gets) {
    BeginGet(head, route);
  } else {
    BeginPost(head, std::move(route));
  }
}

void HttpRequest::Authorize(const RequestHead& head, Access needed) {
  // A page's images and frames name no origin. Under /v2 even such a request has an effect: it opens a model.
  const bool hidden = head.origin.empty() && head.is_cross_site && head.path.starts_with("/v2");
  const std::string_view origin = hidden ? std::string_view("null") : head.origin;
  const std::optional<uid_t> user = port_.guard.knows_users() ? user_() : std::nullopt;
  owner_ = port_.guard.Authorize(needed, {head.authorization, head.host, origin, user});
}

void HttpRequest::AnswerProbe(const std::string& path) {
  const bool of_life = path == "/healthz" || path == "/v2/health/live";
  const bool passes = of_life ? port_.live() : port_.ready();
  const int status = passes ? 200 : 503;
  if (path.starts_with("/v2")) {
    reply_.emplace(form(), status, "application/json", Dump({{of_life ? "live" : "ready", passes}}));
  } else if (of_life) {
    reply_.emplace(form(), status, "text/plain", passes ? "ok\n" : "the scheduler is making no progress\n");
  } else {
    reply_.emplace(form(), status, "text/plain", passes ? "ready\n" : "not ready\n");
  }
}

void HttpRequest::AnswerScrape() {
  scrape_ = port_.scrapes.TryTake(1);
  if (!scrape_) Fail(ErrorCode::kUnavailable, "too many clients are reading the metrics; try again");
  Charge(0, Peers::Rank::kManagement);
  reply_.emplace(form(), 200, "text/plain; version=0.0.4; charset=utf-8", port_.metrics());
}

void HttpRequest::BeginGet(const RequestHead& head, const HttpRoute& route) {
  Charge(kRequestBytes + std::ssize(head.path), Peers::Rank::kQuery);
  BeginExchange();
  route.get(exchange_);
  reply_.emplace(form(), exchange_);
}

void HttpRequest::BeginPost(const RequestHead& head, HttpRoute route) {
  const BodyForm body = BodyForm::Of(head, route);
  const Peers::Rank otherwise =
      route.access == Access::kAdmin ? Peers::Rank::kManagement : Peers::Rank::kQuery;
  // The request's own room covers a path of any usual length.
  Charge(kRequestBytes + std::ssize(head.path) / kKiB * kKiB,
         route.inference ? Peers::Rank::kInference : otherwise);
  BeginExchange();
  exchange_->RequirePlace();
  body_ = std::make_shared<RequestBody>(port_, body, std::move(route), exchange_, Waker());
  owes_continue_ = head.expects_continue;
  deadline_ = Clock::now() + port_.stall_timeout;
}

void HttpRequest::Charge(int64_t bytes, Peers::Rank rank) {
  Peers& peers = port_.admission.peers;
  use_ = peers.Begin(key_, bytes, rank);
  if (!use_)
    Fail(ErrorCode::kUnavailable, "connections fill their {} of the budget; try again, or raise --memory",
         FormatBytes(peers.capacity()));
}

std::function<void()> HttpRequest::Waker() const {
  return [poller = port_.poller, key = key_] { poller->Wake(key); };
}

void HttpRequest::BeginExchange() {
  const RequestStats::Source source{inference_route_.empty() ? nullptr : &port_.stats, inference_route_};
  exchange_ = std::make_shared<HttpExchange>(port_.admission, source, owner_, port_.wake_engine, Waker());
  ++port_.active;
}

std::optional<HttpRequest::Need> HttpRequest::ReadBody(std::string& input, std::string& output) {
  if (!body_->HasRoom(input.size())) {
    if (!paused_) paused_ = Clock::now();
    return Need::kWaking;
  }
  // That wait is not the sender's fault.
  if (paused_) deadline_ += Clock::now() - *std::exchange(paused_, std::nullopt);
  if (std::exchange(owes_continue_, false)) {
    output = "HTTP/1.1 100 Continue\r\n\r\n";
    return Need::kOutput;
  }
  parser_.ReadBody(input, body_->text());
  body_->CheckSize(parser_.used());
  if (!parser_.done()) return Need::kInput;
  reply_.emplace(form(), exchange_);
  std::exchange(body_, nullptr)->Translate();
  return std::nullopt;
}

}  // namespace ballast
