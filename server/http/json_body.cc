#include "server/http/json_body.h"

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {

Json ParseJsonBody(std::string_view text) {
  // Its exception would quote all that it last read, several times over.
  struct Checker : nlohmann::detail::json_sax_acceptor<Json> {
    // NOLINTNEXTLINE(readability-*,bugprone-derived-method-shadowing-base-method): called by name.
    bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) {
      const std::string_view what = error.what();
      const size_t start = what.find(" - ");
      const std::string_view cause =
          start == std::string_view::npos ? "a number is too large" : what.substr(start + 3, 120);
      FailArgument("the body is not valid JSON, at byte {}: {}", position,
                   Printable(cause.substr(0, cause.find("; last read"))));
    }
  };
  Checker checker;
  Json::sax_parse(text, &checker);
  Json body = Json::parse(text);
  if (!body.is_object()) FailArgument("the body must be a JSON object");
  return body;
}

}  // namespace ballast
