#include "core/formats/model_folder.h"

#include <algorithm>
#include <system_error>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr std::string_view kHubPrefix = "models--";

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

template <typename Wanted>
std::vector<Path> Entries(const Path& path, const Wanted& wanted) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (wanted(entry->path())) entries.push_back(entry->path());
  }
  return entries;
}

std::vector<Path> Subfolders(const Path& path) { return Entries(path, IsFolder); }

bool IsModelName(std::string_view name) {
  constexpr size_t kLongest = 200;
  const auto is_part = [](std::string_view part) {
    return !part.empty() && part[0] != '.' && part.find('/') == std::string_view::npos;
  };
  const size_t slash = name.find('/');
  return name.size() <= kLongest && Printable(name) == name && is_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_part(name.substr(slash + 1)));
}

// The snapshot that main points to or, when only a commit was downloaded, the newest.
std::optional<Path> Snapshot(const Path& repository) {
  if (const std::optional<std::string> main = ReadSystemFile(repository / "refs/main")) {
    return repository / "snapshots" / Path(Trimmed(*main)).filename();
  }
  const std::vector<Path> snapshots = Subfolders(repository / "snapshots");
  if (snapshots.empty()) return std::nullopt;
  return std::ranges::max(snapshots, {}, [](const Path& path) {
    return IdentifyFile(path).value_or(FileIdentity()).modified_ns;
  });
}

}  // namespace

void CheckModelName(std::string_view name) {
  if (IsModelName(name)) return;
  FailArgument(
      "{} is not a model name: use `name` or `org/name`, in up to 200 bytes, not starting with a dot",
      Quoted(name));
}

void CheckLoadPath(const Path& path, const std::vector<Path>& roots) {
  std::error_code error;
  const Path real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  const auto holds = [&](const Path& root) {
    const Path base = std::filesystem::canonical(root, error);
    return !error && std::ranges::mismatch(base, real).in1 == base.end();
  };
  if (!error && path.native().find('\0') == std::string::npos && std::ranges::any_of(roots, holds)) return;
  Fail(ErrorCode::kPermissionDenied,
       "{} is outside the daemon's model folders; move it into one, or start ballastd with --load-from DIR",
       Quoted(path.native()));
}

std::vector<Path> FindArchives(const Path& folder) {
  return Entries(folder, [](const Path& file) {
    return file.extension() == ".pt2" && !file.filename().native().starts_with('.');
  });
}

ModelFolder ResolveModelFolder(const Path& path) {
  if (IdentifyFile(path / "config.json") || IdentifyFile(path / "model.pt") ||
      IdentifyFile(path / kAdapterConfigFile) || !FindArchives(path).empty())
    return {path};
  if (const std::optional<Path> snapshot = Snapshot(path)) return {*snapshot};
  ModelFolder highest{path};
  int64_t highest_number = -1;
  for (const Path& folder : Subfolders(path)) {
    const int64_t number = ParseInteger(folder.filename().native()).value_or(-1);
    if (number <= highest_number) continue;
    highest_number = number;
    highest = {folder, std::to_string(number)};
  }
  return highest;
}

std::string HubFolderName(std::string_view repository) {
  std::string name = Format("{}{}", kHubPrefix, repository);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

std::optional<ModelFolder> FindModel(const std::vector<Path>& roots, std::string_view name) {
  if (!IsModelName(name)) return std::nullopt;
  const bool plain = name.find('/') == std::string_view::npos && !name.starts_with(kHubPrefix);
  for (const Path& root : roots) {
    if (plain && IsFolder(root / name)) return ResolveModelFolder(root / name);
    if (IsFolder(root / HubFolderName(name))) return ResolveModelFolder(root / HubFolderName(name));
  }
  return std::nullopt;
}

std::map<std::string, ModelFolder> ListModels(const std::vector<Path>& roots) {
  std::map<std::string, ModelFolder> models;
  for (const Path& root : roots) {
    for (const Path& folder : Subfolders(root)) {
      std::string name = folder.filename();
      if (name.starts_with("datasets--") || name.starts_with("spaces--")) continue;
      if (name.starts_with(kHubPrefix)) {
        name.erase(0, kHubPrefix.size());
        if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
      }
      if (IsModelName(name)) models.try_emplace(name, ResolveModelFolder(folder));
    }
  }
  return models;
}

}  // namespace ballast
