#pragma once

#include <grpcpp/support/status.h>

#include <optional>
#include <string_view>

#include "core/base/error.h"

namespace ballast {

// OK for no error.
grpc::Status ToStatus(const std::optional<Error>& error);
// "OK", "NOT_FOUND" and so on.
std::string_view StatusName(const std::optional<Error>& error);

}  // namespace ballast
