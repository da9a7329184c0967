#pragma once

#include <string>
#include <string_view>

#include "server/http/request_parser.h"

namespace ballast {

// What browsers need to be told before a page may use another origin (CORS), as whole lines of a reply's
// head. `allowed` is what Origins::Find() has given for the request.

// For every reply to a page that is allowed.
std::string CrossOriginHeaders(std::string_view allowed);
// What a preflight gets besides. Throws kPermissionDenied if its page is not allowed.
std::string PreflightHeaders(const RequestHead& head, std::string_view allowed);

}  // namespace ballast
