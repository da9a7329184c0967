#pragma once

#include <string>
#include <string_view>

#include "server/http/http_exchange.h"

namespace ballast {

// Whether it is a health check, which needs no key. The port answers those, and /metrics, by itself.
bool IsProbe(std::string_view path);

// It has no handler if there is no such path.
HttpRoute FindRoute(const HttpRoutes& routes, const RequestHead& head);
// Null where errors are plain text.
const ErrorShape* ErrorShapeOf(const HttpRoutes& routes, std::string_view path);

// Throws kNotFound for a path that does not exist, and names the one that was most likely meant.
[[noreturn]] void FailRoute(const HttpRoutes& routes, const std::string& path);

}  // namespace ballast
