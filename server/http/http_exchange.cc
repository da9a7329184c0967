#include "server/http/http_exchange.h"

#include "server/grpc/status.h"

namespace ballast {
namespace {

constexpr size_t kMostUnwritten = 8;

}  // namespace

void HttpExchange::SendEvents(ErrorEvent on_error) {
  SendAs("text/event-stream", "");
  error_event_ = std::move(on_error);
}

void HttpExchange::SendAs(std::string_view type, std::string_view headers) {
  type_ = type;
  headers_ = headers;
}

void HttpExchange::Post(Part part) {
  std::unique_lock lock(mutex_);
  const bool woken = !progress_.parts.empty();
  progress_.parts.push_back(std::move(part));
  lock.unlock();
  if (!woken) wake_connection_();
}

void HttpExchange::KeepBody(std::shared_ptr<const Grants> memory, JsonCost cost) {
  body_memory_ = std::move(memory);
  body_cost_ = cost;
}

HttpExchange::Progress HttpExchange::TakeProgress() {
  std::unique_lock lock(mutex_);
  Progress progress{std::exchange(progress_.parts, {}), progress_.finished, progress_.error};
  lock.unlock();
  if (progress.parts.size() >= kMostUnwritten) wake_engine_();
  return progress;
}

void HttpExchange::Cancel() {
  cancelled_ = true;
  wake_engine_();
}

bool HttpExchange::Backlogged() const {
  const std::scoped_lock lock(mutex_);
  return progress_.parts.size() >= kMostUnwritten;
}

void HttpExchange::Finish(std::optional<Error> error) {
  Release(error);
  body_memory_ = nullptr;
  std::unique_lock lock(mutex_);
  progress_.finished = true;
  progress_.error = std::move(error);
  lock.unlock();
  wake_connection_();
}

int HttpStatusOf(const Error& error) {
  switch (error.code()) {
    case ErrorCode::kInvalidArgument:
      return 400;
    case ErrorCode::kUnauthenticated:
      return 401;
    case ErrorCode::kPermissionDenied:
      return 403;
    case ErrorCode::kNotFound:
      return 404;
    case ErrorCode::kUnimplemented:
      return 405;
    case ErrorCode::kDeadlineExceeded:
      return 408;
    case ErrorCode::kResourceExhausted:
    case ErrorCode::kDeviceFull:
      return 413;
    case ErrorCode::kFailedPrecondition:
      return 422;  // Clients would retry a 409 or a 500.
    case ErrorCode::kCancelled:
    case ErrorCode::kNoRoom:
    case ErrorCode::kUnavailable:
      return 503;
    case ErrorCode::kInternal:
      break;
  }
  return 500;
}

namespace {

// OpenAI's clients look for the first three of these.
std::string OpenAiCodeOf(const Error& error) {
  if (error.code() == ErrorCode::kUnauthenticated) return "invalid_api_key";
  if (error.cause() == ErrorCause::kNoSuchModel) return "model_not_found";
  if (error.cause() == ErrorCause::kContextTooLong) return "context_length_exceeded";
  return Lowercase(StatusName(error));
}

}  // namespace

std::string ErrorMessage(const Error& error) { return ToStatus(error).error_message(); }

Json ErrorObject(const Error& error) {
  const int status = HttpStatusOf(error);
  return {{"error",
           {{"message", ErrorMessage(error)},
            {"type", status >= 500 ? "server_error" : "invalid_request_error"},
            {"param", nullptr},
            {"code", OpenAiCodeOf(error)}}}};
}

Json TimingsObject(const Timings& timings) {
  Json object = Json::object();
  for (const auto& [name, time] : InMilliseconds(timings)) object[std::string(name)] = time;
  if (const std::optional<PagingAdvice>& advice = timings.advice) {
    object["paging_advice"] = {
        {"device", advice->device}, {"budget_bytes", advice->budget}, {"text", advice->Text()}};
  }
  return object;
}

}  // namespace ballast
