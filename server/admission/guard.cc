#include "server/admission/guard.h"

#include <unistd.h>

#include "core/base/error.h"
#include "core/base/log.h"

namespace ballast {
namespace {

// A browser writes both headers, and no page can change them. They agree only for a page that came from the
// address that it now calls. That must be loopback, since DNS rebinding lends the daemon another site's name.
bool IsFromOwnPage(const Credentials& credentials, bool tls) {
  return NamesLoopback(credentials.host) &&
         credentials.origin == Format("{}://{}", tls ? "https" : "http", credentials.host);
}

}  // namespace

std::string Guard::Authorize(Access needed, const Credentials& credentials) const {
  if (keys.empty() && needed == Access::kAdmin && !credentials.origin.empty() &&
      !IsFromOwnPage(credentials, tls.enabled())) {
    Fail(ErrorCode::kPermissionDenied,
         "no web page may manage a daemon that has no keys, apart from its own on loopback, and this call is "
         "from {}; give it --admin-key-file",
         Quoted(credentials.origin));
  }
  if (!knows_users() || needed == Access::kOpen) return keys.Authorize(credentials.authorization, needed);
  RefuseWebPages(credentials.host, origins.Find(credentials.origin).empty() ? credentials.origin : "");
  if (!credentials.user) {
    Fail(ErrorCode::kPermissionDenied,
         "a daemon with no keys answers only this machine's users, and the kernel names none for this "
         "connection; give it --api-key-file, or --insecure");
  }
  const uid_t user = *credentials.user;
  if (user == geteuid() || user == 0) return {};
  if (needed == Access::kAdmin) {
    Fail(ErrorCode::kPermissionDenied,
         "only root and the daemon's own user ({}) may manage it, and this call is from user {}; use sudo, "
         "or give the daemon --admin-key-file",
         geteuid(), user);
  }
  return Format("uid:{}", user);
}

void Guard::Reload() {
  try {
    keys.Reload();
  } catch (const Error& error) {
    Log(LogLevel::kWarning, "the keys stay as they were: {}", error.what());
  }
  try {
    if (grpc_tls) grpc_tls->Reload();
    if (http_tls) http_tls->Reload();
  } catch (const Error& error) {
    Log(LogLevel::kWarning, "the certificate stays as it was: {}", error.what());
  }
  Log(LogLevel::kInfo, "the files of keys and certificates have been read again");
}

}  // namespace ballast
