#pragma once

#include "server/admission/keys.h"
#include "server/admission/tls.h"

namespace ballast {

// Who may call, on both ports. Thread-safe.
struct Guard {
  // As Keys::Authorize(), for a request with these headers.
  std::string Authorize(Access needed, std::string_view authorization, std::string_view host,
                        std::string_view origin) const {
    if (keys.empty() && !insecure && needed != Access::kOpen) RefuseWebPages(host, origin);
    return keys.Authorize(authorization, needed);
  }

  Keys keys;
  TlsFiles tls;
  bool insecure = false;  // With no keys, it answers anyone.
};

}  // namespace ballast
