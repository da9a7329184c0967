#include "server/http/http_request.h"

#include <algorithm>

namespace ballast {
namespace {

constexpr auto kHeadTimeout = std::chrono::seconds(15);
// A slice of input and one of output, the exchange, and the engine's job before it has begun.
constexpr int64_t kRequestBytes = 32 * kKiB;

[[noreturn]] void FailRoute(const RequestHead& head) {
  Fail(ErrorCode::kNotFound, "there is no route {}", Quoted(head.path));
}

void RequireMethod(const RequestHead& head, std::string_view method) {
  if (head.method != method && (head.method != "HEAD" || method != "GET"))
    Fail(ErrorCode::kUnimplemented, "{} takes only {}", Quoted(head.path), method);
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
  if (exchange_) exchange_->Finish(error);
  reply_.emplace(form(), error);
}

// Every path but the health checks needs a key, so a route cannot be left open by mistake.
void HttpRequest::Route(const RequestHead& head) {
  form_ = {
      .api = head.path.starts_with("/v1/"), .head_only = head.method == "HEAD", .chunked = head.is_http_1_1};
  const bool health = head.path == "/healthz" || head.path == "/readyz";
  if (!health) {
    const std::optional<uid_t> user = port_.guard.knows_users() ? user_() : std::nullopt;
    owner_ = port_.guard.Authorize(Access::kInference, {head.authorization, head.host, head.origin, user});
  }
  if (form_.api) {
    RouteApi(head);
    return;
  }
  if (!health && head.path != "/metrics") FailRoute(head);
  RequireMethod(head, "GET");
  if (head.path == "/healthz") {
    AnswerProbe(port_.live(), "ok\n", "the scheduler is making no progress\n");
  } else if (head.path == "/readyz") {
    AnswerProbe(port_.ready(), "ready\n", "not ready\n");
  } else {
    scrape_ = port_.scrapes.TryTake(1);
    if (!scrape_) Fail(ErrorCode::kUnavailable, "too many clients are reading the metrics; try again");
    Charge(0, Peers::Rank::kManagement);
    reply_.emplace(form(), 200, "text/plain; version=0.0.4; charset=utf-8", port_.metrics());
  }
}

void HttpRequest::AnswerProbe(bool passes, const char* yes, const char* no) {
  reply_.emplace(form(), passes ? 200 : 503, "text/plain", passes ? yes : no);
}

void HttpRequest::RouteApi(const RequestHead& head) {
  if (port_.draining) throw StoppingError();
  if (const auto route = port_.routes.posts.find(head.path); route != port_.routes.posts.end()) {
    RequireMethod(head, "POST");
    if (head.is_encoded) FailArgument("the body must be plain JSON, neither a form nor compressed");
    if (head.length == 0) FailArgument("the body is empty, and must be JSON");
    Charge(kRequestBytes, Peers::Rank::kInference);
    BeginExchange(&port_.stats);
    exchange_->RequirePlace();
    body_ = std::make_shared<RequestBody>(port_, head.length, route->second, exchange_, Waker());
    owes_continue_ = head.expects_continue;
    deadline_ = Clock::now() + port_.stall_timeout;
    return;
  }
  for (const auto& [path, handle] : port_.routes.gets) {
    if (head.path != path && !head.path.starts_with(path + "/")) continue;
    RequireMethod(head, "GET");
    Charge(kRequestBytes + std::ssize(head.path), Peers::Rank::kQuery);
    BeginExchange(nullptr);
    handle(head.path.substr(std::min(path.size() + 1, head.path.size())), exchange_);
    reply_.emplace(form(), exchange_);
    return;
  }
  FailRoute(head);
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

void HttpRequest::BeginExchange(RequestStats* stats) {
  exchange_ = std::make_shared<HttpExchange>(port_.admission, stats, owner_, port_.wake_engine, Waker());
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
