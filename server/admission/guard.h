#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "server/admission/keys.h"
#include "server/admission/origins.h"
#include "server/admission/tls.h"

namespace ballast {

// What a request shows of who sent it. Any of it may be empty.
struct Credentials {
  std::string_view authorization;
  std::string_view host;
  std::string_view origin;
  std::optional<uid_t> user;
};

// Who may call, on both ports. Thread-safe once it is set up.
struct Guard {
  // Callers are told apart as users of this machine, and not by keys.
  bool knows_users() const { return keys.empty() && !insecure; }

  // Returns the owner of what the call makes. Throws kUnauthenticated or kPermissionDenied.
  std::string Authorize(Access needed, const Credentials& credentials) const;

  // Reads the keys and the certificate again. What cannot be read stays as it was, with a warning.
  void Reload();

  Keys keys;
  Origins origins;
  TlsFiles tls;
  std::optional<TlsContext> grpc_tls;
  std::optional<TlsContext> http_tls;
  bool insecure = false;  // With no keys, it answers anyone.
};

}  // namespace ballast
