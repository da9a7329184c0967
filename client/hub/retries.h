#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "client/hub/http_client.h"

namespace ballast {

// As Fetch(), but while the server is busy or limits the rate, it waits as long as it is asked to, says so on
// standard error, and tries again. Returns the last response, which may still be such a refusal.
HttpResponse FetchWithRetries(const HttpRequest& request,
                              const std::function<void(int64_t status, std::string_view)>& on_data);

}  // namespace ballast
