#include "server/http/route_search.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <vector>

namespace ballast {
namespace {

constexpr auto kProbes =
    std::to_array<std::string_view>({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"});

struct Counterpart {
  std::string_view theirs;  // The end of a path.
  std::string_view ours;
};

// The routes of Ollama, llama.cpp, Hugging Face's servers, vLLM and Cohere.
constexpr auto kCounterparts = std::to_array<Counterpart>({
    {"/api/copy", "`aliases` in the configuration file"},
    {"/api/delete", "the command `ballast rm`"},
    {"/api/pull", "the command `ballast pull`"},
    {"/chat", "POST /v1/chat/completions"},
    {"/completion", "POST /v1/completions"},
    {"/embed", "POST /v1/embeddings"},
    {"/embedding", "POST /v1/embeddings"},
    {"/generate", "POST /v1/completions"},
    {"/generate_stream", "POST /v1/completions"},
    {"/health", "GET /readyz"},
    {"/info", "GET /v1/models"},
    {"/ping", "GET /readyz"},
    {"/predict", "POST /v1/classify"},
    {"/props", "GET /v1/models"},
    {"/ps", "GET /v1/models"},
    {"/reranking", "POST /v1/rerank"},
    {"/score", "POST /v1/rerank"},
    {"/show", "GET /v1/models"},
    {"/tags", "GET /v1/models"},
    {"/version", "GET /v2"},
});

// The entry whose key is the longest start of the path, or null.
template <typename Value>
const Value* ByStartOf(std::string_view path, const std::map<std::string, Value>& entries) {
  for (const auto& [start, value] : std::views::reverse(entries)) {
    if (path.starts_with(start)) return &value;
  }
  return nullptr;
}

// The path with its method, if it exists.
std::optional<std::string> Described(const HttpRoutes& routes, const std::string& path) {
  const HttpRoute route = FindRoute(routes, {.sent_path = path, .path = path});
  if (!route.get && !route.post && !IsProbe(path) && path != "/metrics") return std::nullopt;
  return Format("{} {}", route.post ? "POST" : "GET", Printable(path));
}

// A client's base URL often has too much or too little, so this tries ever shorter ends of the path.
std::optional<std::string> FindWithOtherBase(const HttpRoutes& routes, const std::string& path) {
  for (size_t at = path.find('/'); at != std::string::npos; at = path.find('/', at + 1)) {
    for (const char* base : {"", "/v1"}) {
      if (std::optional<std::string> found = Described(routes, base + path.substr(at))) return found;
    }
  }
  return std::nullopt;
}

// With no slash doubled, and none at its end.
std::string WithSingleSlashes(std::string path) {
  const auto doubled = std::ranges::unique(path, [](char a, char b) { return a == '/' && b == '/'; });
  path.erase(doubled.begin(), doubled.end());
  if (path.ends_with('/')) path.pop_back();
  return path;
}

std::string RouteAdvice(const HttpRoutes& routes, const std::string& given) {
  if (const std::string* why = ByStartOf(given, routes.absent);
      why && !routes.posts.contains(WithSingleSlashes(given)))
    return *why;
  constexpr size_t kLongestSearched = 256;
  const std::string path = given.size() <= kLongestSearched ? WithSingleSlashes(given) : "";
  if (const std::optional<std::string> found = FindWithOtherBase(routes, path)) return "use " + *found;
  for (const auto& [theirs, ours] : kCounterparts) {
    // With a chat before it, it is a misspelling of another route.
    if (path.ends_with(theirs) && !path.ends_with("/chat/completion")) return Format("use {}", ours);
  }
  std::vector<std::string_view> known = {"/healthz", "/readyz", "/metrics"};
  for (const std::string& each : std::views::keys(routes.gets)) known.emplace_back(each);
  for (const std::string& each : std::views::keys(routes.posts)) known.emplace_back(each);
  known.emplace_back("/v2/models/NAME/infer");
  return Suggestion(path, known);
}

}  // namespace

bool IsProbe(std::string_view path) { return std::ranges::count(kProbes, path) > 0; }

HttpRoute FindRoute(const HttpRoutes& routes, const RequestHead& head) {
  HttpRoute route;
  if (const auto found = routes.posts.find(head.path); found != routes.posts.end()) {
    route.post = [&handle = found->second](const Field& body, std::string_view /*tensors*/,
                                           const HttpExchangePtr& exchange) { handle(body, exchange); };
  }
  for (const auto& [path, handle] : routes.gets) {
    if (head.path == path || head.path.starts_with(path + "/"))
      route.get = std::bind_front(handle, head.path.substr(std::min(path.size() + 1, head.path.size())));
  }
  return route.get || route.post || !routes.match ? route : routes.match(head);
}

const ErrorShape* ErrorShapeOf(const HttpRoutes& routes, std::string_view path) {
  return ByStartOf(path, routes.error_shapes);
}

void FailRoute(const HttpRoutes& routes, const std::string& path) {
  Fail(ErrorCode::kNotFound, "there is no route {}; {}", Quoted(path), RouteAdvice(routes, path));
}

}  // namespace ballast
