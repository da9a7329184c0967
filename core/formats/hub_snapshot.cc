#include "core/formats/hub_snapshot.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <istream>
#include <set>
#include <system_error>

#include "core/base/error.h"
#include "core/formats/json_stream.h"

namespace ballast {
namespace {

constexpr std::string_view kHubPrefix = "models--";

std::string ReadRef(const Path& file) { return Path(Trimmed(ReadSystemFile(file).value_or(""))).filename(); }

// Whether huggingface_hub's listing of a commit names a file, or nothing if there is no listing to trust. It
// keeps none of the entries, of which there can be many thousands.
std::optional<bool> Lists(const Path& listing, const std::string& name) {
  using Json = nlohmann::json;
  if (!IdentifyFile(listing)) return std::nullopt;
  try {
    const File file(listing);
    ChunkReader reader(file, 0, file.size());
    std::istream stream(&reader);
    bool listed = false;
    const Json outline = Json::parse(stream, [&](int depth, Json::parse_event_t event, Json& parsed) {
      reader.MarkValueEnd();
      if (depth > 8) FailFile("{} is nested too deep", listing.native());
      if (event != Json::parse_event_t::key) return depth < 2;
      if (depth == 2 && parsed == name) listed = true;
      return parsed == "format_version" || parsed == "files";
    });
    if (outline.at("format_version") != 1 || !outline.at("files").is_object()) return std::nullopt;
    return listed;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string HubFolderName(std::string_view repository) {
  std::string name = Format("{}{}", kHubPrefix, repository);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

std::optional<std::string> HubRepositoryName(std::string_view folder) {
  if (!folder.starts_with(kHubPrefix)) return std::nullopt;
  std::string name(folder.substr(kHubPrefix.size()));
  if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
  return name;
}

std::optional<HubSnapshot> HubSnapshot::At(const Path& folder) {
  // People link a name of their own to a snapshot.
  std::error_code error;
  const Path real = std::filesystem::weakly_canonical(folder, error);
  for (const Path& spelling : {folder, real}) {
    const Path path = (spelling / "").parent_path();
    HubSnapshot snapshot;
    snapshot.home_ = path.parent_path().parent_path();
    snapshot.commit_ = path.filename();
    if (path.parent_path().filename() == "snapshots" && !snapshot.repository().empty()) return snapshot;
  }
  return std::nullopt;
}

std::vector<Path> HubSnapshot::Candidates(const Path& repository) {
  const std::string main = ReadRef(repository / "refs/main");
  std::set<std::string> named;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator ref(repository / "refs", error), end;
       !main.empty() && !error && ref != end; ref.increment(error)) {
    named.insert(ReadRef(ref->path()));
  }

  std::vector<std::pair<int64_t, Path>> others;
  for (std::filesystem::directory_iterator entry(repository / "snapshots", error), end;
       !error && entry != end; entry.increment(error)) {
    if (!named.contains(entry->path().filename()))
      others.emplace_back(IdentifyFile(entry->path()).value_or(FileIdentity()).modified_ns, entry->path());
  }
  std::ranges::sort(others, std::greater());

  std::vector<Path> candidates;
  if (!main.empty()) candidates.push_back(repository / "snapshots" / main);
  for (const auto& [time, path] : others) candidates.push_back(path);
  return candidates;
}

bool HubSnapshot::IsRevision(std::string_view revision) const {
  constexpr size_t kShortestCommit = 7;
  if (revision.size() >= kShortestCommit && commit_.starts_with(revision)) return true;
  if (revision.starts_with('/') || revision.find("..") != std::string_view::npos) return false;
  return ReadRef(home_ / "refs" / revision) == commit_;
}

HubSnapshot::Lack HubSnapshot::Explain(const Path& file) const {
  if (IdentifyFile(MarkerOf(file))) return Lack::kAbsent;
  const std::optional<bool> listed = Lists(listing(), file.native());
  if (!listed) return Lack::kUnknown;
  return *listed ? Lack::kNotFetched : Lack::kAbsent;
}

}  // namespace ballast
