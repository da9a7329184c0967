#include "core/os/user_folders.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <regex>

#include "core/os/process.h"

namespace ballast {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): a program reads these once, before it has other threads.

// Of this process's user, if `user` is empty.
std::optional<std::string> HomeOf(const std::string& user) {
  if (user.empty() && Environment("HOME")) return Environment("HOME");
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  if (entry == nullptr) return std::nullopt;
  return entry->pw_dir;
}

std::string ExpandVariables(std::string path) {
  static const std::regex kVariable(R"(\$(?:(\w+)|\{([^}]*)\}))");
  std::string expanded;
  for (std::smatch match; std::regex_search(path, match, kVariable); path = match.suffix()) {
    const char* value = std::getenv(match.str(match[1].matched ? 1 : 2).c_str());
    expanded += match.prefix();
    expanded += value == nullptr ? match.str() : value;
  }
  return expanded + path;
}

// NOLINTEND(concurrency-mt-unsafe)

std::string ExpandHome(std::string_view path) {
  if (!path.starts_with('~')) return std::string(path);
  const size_t end = std::min(path.find('/'), path.size());
  std::optional<std::string> home = HomeOf(std::string(path.substr(1, end - 1)));
  if (!home) return std::string(path);
  if (end < path.size() && home->ends_with('/')) home->pop_back();
  return *home + std::string(path.substr(end));
}

}  // namespace

std::string ExpandPath(std::string_view path) { return ExpandVariables(ExpandHome(path)); }

Path HubHomeFolder() {
  const Path caches = Environment("XDG_CACHE_HOME").value_or("~/.cache");
  return ExpandPath(Environment("HF_HOME").value_or(caches / "huggingface"));
}

Path HubCacheFolder() {
  const std::string usual = Environment("HUGGINGFACE_HUB_CACHE").value_or(HubHomeFolder() / "hub");
  return ExpandPath(Environment("HF_HUB_CACHE").value_or(usual));
}

std::optional<Path> DefaultStateFolder() {
  if (const std::optional<std::string> state = Environment("XDG_STATE_HOME")) return Path(*state) / "ballast";
  if (const std::optional<std::string> home = Environment("HOME"))
    return Path(*home) / ".local/state/ballast";
  return std::nullopt;
}

Path WithHomeExpanded(const std::string& written) {
  const std::optional<std::string> home = Environment("HOME");
  return written.starts_with("~/") && home ? *home + written.substr(1) : written;
}

}  // namespace ballast
