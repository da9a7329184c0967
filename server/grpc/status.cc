#include "server/grpc/status.h"

#include <utility>

#include "core/base/utf8.h"

namespace ballast {
namespace {

// Escaped, a message can triple, and clients refuse metadata past 8 KiB.
constexpr size_t kLongestMessage = 2000;

std::pair<grpc::StatusCode, std::string_view> Translate(const std::optional<Error>& error) {
  if (!error) return {grpc::OK, "OK"};
  switch (error->code()) {
    case ErrorCode::kInvalidArgument:
      return {grpc::INVALID_ARGUMENT, "INVALID_ARGUMENT"};
    case ErrorCode::kNotFound:
      return {grpc::NOT_FOUND, "NOT_FOUND"};
    case ErrorCode::kFailedPrecondition:
      return {grpc::FAILED_PRECONDITION, "FAILED_PRECONDITION"};
    case ErrorCode::kResourceExhausted:
    case ErrorCode::kDeviceFull:
      return {grpc::RESOURCE_EXHAUSTED, "RESOURCE_EXHAUSTED"};
    case ErrorCode::kNoRoom:
    case ErrorCode::kUnavailable:
      return {grpc::UNAVAILABLE, "UNAVAILABLE"};
    case ErrorCode::kCancelled:
      return {grpc::CANCELLED, "CANCELLED"};
    case ErrorCode::kDeadlineExceeded:
      return {grpc::DEADLINE_EXCEEDED, "DEADLINE_EXCEEDED"};
    case ErrorCode::kUnauthenticated:
      return {grpc::UNAUTHENTICATED, "UNAUTHENTICATED"};
    case ErrorCode::kPermissionDenied:
      return {grpc::PERMISSION_DENIED, "PERMISSION_DENIED"};
    case ErrorCode::kUnimplemented:
      return {grpc::UNIMPLEMENTED, "UNIMPLEMENTED"};
    case ErrorCode::kInternal:
      break;
  }
  return {grpc::INTERNAL, "INTERNAL"};
}

}  // namespace

grpc::Status ToStatus(const std::optional<Error>& error) {
  if (!error) return grpc::Status::OK;
  return {Translate(error).first, RepairUtf8(std::string_view(error->what()).substr(0, kLongestMessage))};
}

std::string_view StatusName(const std::optional<Error>& error) { return Translate(error).second; }

}  // namespace ballast
