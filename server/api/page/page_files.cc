#include <span>

#include "server/api/page/page.h"

namespace ballast {
namespace {

// The page loads nothing from elsewhere, runs no inline script, cannot be framed, and cannot turn a string
// into HTML.
constexpr std::string_view kFileHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Frame-Options: DENY\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "Referrer-Policy: same-origin\r\n"
    "Cache-Control: no-cache\r\n";

// NOLINTBEGIN(modernize-avoid-c-arrays,clang-diagnostic-c23-extensions): #embed gives each its size.
constexpr unsigned char kIndex[] = {
#embed "files/index.html"
};
constexpr unsigned char kStyle[] = {
#embed "files/style.css"
};
constexpr unsigned char kIcon[] = {
#embed "files/icon.svg"
};
constexpr unsigned char kApiScript[] = {
#embed "files/api.js"
};
constexpr unsigned char kBudgetScript[] = {
#embed "files/budget.js"
};
constexpr unsigned char kChatScript[] = {
#embed "files/chat.js"
};
constexpr unsigned char kDomScript[] = {
#embed "files/dom.js"
};
constexpr unsigned char kFormatScript[] = {
#embed "files/format.js"
};
constexpr unsigned char kLayerMapScript[] = {
#embed "files/layer_map.js"
};
constexpr unsigned char kMainScript[] = {
#embed "files/main.js"
};
constexpr unsigned char kModelsScript[] = {
#embed "files/models.js"
};
constexpr unsigned char kRequestsScript[] = {
#embed "files/requests.js"
};
// NOLINTEND(modernize-avoid-c-arrays,clang-diagnostic-c23-extensions)

}  // namespace

void AddPageFiles(HttpRoutes& routes) {
  const auto add = [&routes](const char* path, std::string_view type, std::span<const unsigned char> bytes) {
    routes.files[path] = {type, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, kFileHeaders};
  };
  constexpr std::string_view kScript = "text/javascript; charset=utf-8";
  add("/", "text/html; charset=utf-8", kIndex);
  add("/page/style.css", "text/css; charset=utf-8", kStyle);
  add("/page/icon.svg", "image/svg+xml", kIcon);
  add("/page/api.js", kScript, kApiScript);
  add("/page/budget.js", kScript, kBudgetScript);
  add("/page/chat.js", kScript, kChatScript);
  add("/page/dom.js", kScript, kDomScript);
  add("/page/format.js", kScript, kFormatScript);
  add("/page/layer_map.js", kScript, kLayerMapScript);
  add("/page/main.js", kScript, kMainScript);
  add("/page/models.js", kScript, kModelsScript);
  add("/page/requests.js", kScript, kRequestsScript);
}

}  // namespace ballast
