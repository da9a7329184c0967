#include "client/hub/hub.h"

#include <algorithm>
#include <cctype>

#include "client/hub/retries.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"
#include "core/os/process.h"
#include "core/os/user_folders.h"

namespace ballast {
namespace {

bool IsHash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         std::ranges::all_of(text, [](uint8_t c) { return std::isxdigit(c) != 0; });
}

std::optional<std::string> EitherVariable(const char* name, const char* older_name) {
  const std::optional<std::string> value = Environment(name);
  return value ? value : Environment(older_name);
}

bool IsOn(const std::optional<std::string>& value) { return ParseBool(value.value_or("")).value_or(false); }

bool TokenIsWithheld() { return IsOn(Environment("HF_HUB_DISABLE_IMPLICIT_TOKEN")); }

std::optional<std::string> FindToken(const Path& home) {
  if (TokenIsWithheld()) return std::nullopt;
  std::optional<std::string> token = EitherVariable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  if (!token) token = ReadSystemFile(ExpandPath(Environment("HF_TOKEN_PATH").value_or(home / "token")));
  if (!token || Trimmed(*token).empty()) return std::nullopt;
  return std::string(Trimmed(*token));
}

std::string_view AdviceOnAccess(const HttpRequest& request) {
  if (request.token) return "check that the token gives access to it";
  if (TokenIsWithheld()) return "no token was sent, because HF_HUB_DISABLE_IMPLICIT_TOKEN is set";
  return "if you have access, set HF_TOKEN";
}

}  // namespace

bool Revision::Has(std::string_view file) const { return std::ranges::count(files, file) > 0; }

bool Revision::HasCheckpoint() const {
  return Has(kConfigFile) && (Has(kWeightsFile) || Has(kWeightIndexFile));
}

bool Revision::HasAdapter() const { return Has(kAdapterConfigFile) && Has(kAdapterWeightsFile); }

Hub Hub::FromEnvironment() {
  Hub hub{.endpoint = Environment("HF_ENDPOINT").value_or("https://huggingface.co"),
          .token = FindToken(HubHomeFolder()),
          .cache = HubCacheFolder(),
          .offline = IsOn(EitherVariable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))};
  while (hub.endpoint.ends_with('/')) hub.endpoint.pop_back();
  return hub;
}

void CheckResponse(const HttpRequest& request, const HttpResponse& response) {
  if (response.status / 100 == 2) return;
  if (response.status == 401 || response.status == 403) {
    FailFile("{} is refused ({}): the model is private, gated or misspelt; {}", request.url, response.status,
             AdviceOnAccess(request));
  }
  if (response.status == 404)
    Fail(ErrorCode::kNotFound, "the hub has no {}; check the name and the revision", request.url);
  Fail(ErrorCode::kUnavailable, "cannot fetch {}: HTTP status {}", request.url, response.status);
}

Revision Hub::Resolve(const std::string& repository, const std::string& revision) const {
  if (offline)
    Fail(ErrorCode::kUnavailable, "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, so nothing is downloaded");
  std::string name = EscapeUrlPath(revision);
  for (size_t slash = 0; (slash = name.find('/')) != std::string::npos;) name.replace(slash, 1, "%2F");
  const HttpRequest request{Format("{}/api/models/{}/revision/{}", endpoint, EscapeUrlPath(repository), name),
                            token};
  std::string body;
  CheckResponse(request,
                FetchWithRetries(request, [&](int64_t /*status*/, std::string_view data) { body += data; }));

  const JsonValue answer = JsonValue::Parse(body, request.url);
  Revision result{.commit = answer["sha"].String()};
  if (!IsHash(result.commit)) answer["sha"].Refuse("but a commit is expected");
  for (const JsonValue& file : answer["siblings"].Items()) result.files.push_back(file["rfilename"].String());
  return result;
}

RemoteFile Hub::Describe(const std::string& repository, const std::string& commit,
                         const std::string& file) const {
  RemoteFile remote{.request = {Format("{}/{}/resolve/{}/{}", endpoint, EscapeUrlPath(repository), commit,
                                       EscapeUrlPath(file)),
                                token}};
  HttpRequest head = remote.request;
  head.head = true;
  HttpResponse response = FetchWithRetries(head, [](int64_t /*status*/, std::string_view /*data*/) {});
  CheckResponse(head, response);

  // A large file lies elsewhere, and the redirect to it carries its hash and size.
  const auto header = [&](const char* linked, const char* own) {
    return response.headers[response.headers.contains(linked) ? linked : own];
  };
  remote.hash = header("x-linked-etag", "etag");
  if (remote.hash.starts_with("W/")) remote.hash.erase(0, 2);
  std::erase(remote.hash, '"');
  remote.size = ParseInteger(header("x-linked-size", "content-length")).value_or(-1);
  if (!IsHash(remote.hash) || remote.size < 0)
    FailFile("{} comes with no hash or no size, so it cannot be checked", head.url);
  return remote;
}

}  // namespace ballast
