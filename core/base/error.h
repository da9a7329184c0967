#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "core/base/format.h"

namespace ballast {

enum class ErrorCode : uint8_t {
  kInvalidArgument,     // The caller asked for something wrong.
  kNotFound,            // No such model.
  kFailedPrecondition,  // Files are damaged, changed or unsupported, or the model is unloaded.
  kResourceExhausted,   // It can never fit, or it is past a stated limit.
  kNoRoom,              // The budget is taken now, so wait or try again.
  kDeviceFull,          // The driver of a GPU has refused memory that the budget allowed.
  kUnavailable,         // Worth a retry.
  kCancelled,
  kDeadlineExceeded,
  kUnauthenticated,   // The call has no key, or a wrong one.
  kPermissionDenied,  // Its key does not allow that, or no key does.
  kUnimplemented,
  kInternal,
};

// What went wrong more exactly than a code says, where a protocol has a name for it that clients act on.
enum class ErrorCause : uint8_t {
  kUnnamed,
  kNoSuchModel,     // With kNotFound.
  kContextTooLong,  // With kInvalidArgument: the input is longer than the model's context.
};

// The project's one exception. The message is for the user: what was wrong, where, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, ErrorCause cause = ErrorCause::kUnnamed)
      : std::runtime_error(message), code_(code), cause_(cause) {}

  ErrorCode code() const { return code_; }
  ErrorCause cause() const { return cause_; }

 private:
  ErrorCode code_;
  ErrorCause cause_;
};

template <typename... Args>
[[noreturn]] void Fail(ErrorCode code, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(code, Format(pattern, args...));
}

// For a request or a setting that is wrong.
template <typename... Args>
[[noreturn]] void FailArgument(std::format_string<const Args&...> pattern, const Args&... args) {
  Fail(ErrorCode::kInvalidArgument, pattern, args...);
}

// For a file that is missing, damaged or unsupported.
template <typename... Args>
[[noreturn]] void FailFile(std::format_string<const Args&...> pattern, const Args&... args) {
  Fail(ErrorCode::kFailedPrecondition, pattern, args...);
}

template <typename... Args>
[[noreturn]] void FailNoSuchModel(std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(ErrorCode::kNotFound, Format(pattern, args...), ErrorCause::kNoSuchModel);
}

template <typename... Args>
[[noreturn]] void FailContextTooLong(std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(ErrorCode::kInvalidArgument, Format(pattern, args...), ErrorCause::kContextTooLong);
}

// What a request gets while the daemon stops.
inline Error StoppingError() { return {ErrorCode::kUnavailable, "the daemon is stopping"}; }

inline Error CancelledError() { return {ErrorCode::kCancelled, "the request was cancelled"}; }

// The exception being handled, as an Error. Call it inside a catch block.
Error CurrentError();

// The system's words for an errno value.
std::string SystemMessage(int error_number);

}  // namespace ballast
