#include "client/hub/pull.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <set>
#include <vector>

#include "client/hub/download.h"
#include "core/base/error.h"
#include "core/formats/json_value.h"
#include "core/formats/model_files.h"
#include "core/formats/model_folder.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

// What a daemon looks for in a model's folder or an adapter's, besides the weights.
std::vector<std::string_view> DescriptionFiles() {
  std::vector<std::string_view> files = {kConfigFile,    kAdapterConfigFile, kGenerationFile,
                                         kTokenizerFile, kTemplateFile,      kProcessorTemplateFile,
                                         kModulesFile,   kSentenceModelFile, kOptionsFile};
  files.insert(files.end(), kTokenizerSettingsFiles.begin(), kTokenizerSettingsFiles.end());
  files.insert(files.end(), kSentenceTransformerFiles.begin(), kSentenceTransformerFiles.end());
  return files;
}

bool Matches(const char* glob, const std::string& file) {
  return fnmatch(glob, file.c_str(), FNM_PATHNAME) == 0;
}

bool IsDescription(const std::string& file) {
  constexpr std::array kInFolders = {"[0-9]_*/config.json", "additional_chat_templates/*.jinja"};
  const auto matches = [&](const char* glob) { return Matches(glob, file); };
  return std::ranges::count(DescriptionFiles(), file) > 0 || std::ranges::any_of(kInFolders, matches);
}

// The daemon that reads the cache may be another user's, so only the umask limits who can read this.
void WriteCacheFile(const Path& path, std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  WriteFileAtomically(path, content, DraftFile::kShared);
}

// A cache may hold only some of a repository's files, so huggingface_hub marks those that it has looked for
// in vain. A daemon takes a file to be absent only on such word.
void MarkAbsentFiles(const Path& home, const Revision& revision) {
  std::vector<std::string_view> sought = DescriptionFiles();
  sought.insert(sought.end(), {kWeightsFile, kWeightIndexFile, kAdapterWeightsFile, kWordListFile});
  const Path folder = home / ".no_exist" / revision.commit;
  std::filesystem::create_directories(folder);
  for (const std::string_view name : sought) {
    const Path marker = folder / name;
    if (std::ranges::count(revision.files, name) > 0 || IdentifyFile(marker)) continue;
    if (!std::ofstream(marker)) FailFile("cannot write {}: {}", marker.native(), SystemMessage(errno));
  }
}

std::set<std::string> ShardsOf(const Path& index) {
  const File file(index);
  return ShardNames(JsonValue::Parse(file.Read(0, file.size()), index));
}

// What the revision pointed to when it was last pulled, if its weights are there.
std::optional<Pulled> FindCached(const Path& home, const std::string& revision) {
  Pulled cached{.commit = std::string(Trimmed(ReadSystemFile(home / "refs" / revision).value_or(revision)))};
  cached.folder = home / "snapshots" / cached.commit;
  std::set<std::string> files = {std::string(kWeightsFile)};
  if (IdentifyFile(cached.folder / kWeightIndexFile)) files = ShardsOf(cached.folder / kWeightIndexFile);
  files.emplace(kConfigFile);
  if (IdentifyFile(cached.folder / kAdapterConfigFile)) files = {std::string(kAdapterWeightsFile)};
  for (const std::string& name : files) {
    const std::optional<FileIdentity> file = IdentifyFile(cached.folder / name);
    if (!file) return std::nullopt;
    cached.bytes += file->size;
  }
  return cached;
}

}  // namespace

void ForEachServedFile(const std::string& repository, const Revision& revision, const Path& folder,
                       const std::function<void(const std::string&)>& fetch) {
  const auto has = [&](std::string_view file) { return std::ranges::count(revision.files, file) > 0; };
  const bool has_adapter = has(kAdapterConfigFile) && has(kAdapterWeightsFile);
  const bool has_model = has(kConfigFile) && (has(kWeightsFile) || has(kWeightIndexFile));
  if (!has_adapter && !has_model) {
    std::string_view missing = kConfigFile;
    if (has(kConfigFile)) missing = kWeightsFile;
    if (has(kAdapterConfigFile)) missing = kAdapterWeightsFile;
    FailFile("{} has no {}, so Ballast cannot serve it", repository, missing);
  }
  for (const std::string& file : revision.files) {
    if (IsDescription(file) || (file == kWordListFile && !has(kTokenizerFile))) fetch(file);
  }
  if (has_adapter) fetch(std::string(kAdapterWeightsFile));
  if (!has_model) return;
  for (const std::string& file : revision.files) {
    if (Matches("[0-9]_*/model.safetensors", file)) fetch(file);  // Such as a Dense module's weights.
  }
  fetch(std::string(has(kWeightsFile) ? kWeightsFile : kWeightIndexFile));
  if (!has(kWeightsFile)) std::ranges::for_each(ShardsOf(folder / kWeightIndexFile), fetch);
}

Pulled Pull(const Hub& hub, const std::string& repository, const std::string& revision,
            const PullProgress& on_progress) {
  CheckModelName(repository);
  if (revision.empty() || revision.starts_with('/') || revision.find("..") != std::string::npos) {
    FailArgument("{} is not a branch, a tag or a commit", Quoted(revision));
  }
  const Path home = std::filesystem::absolute(hub.cache) / HubFolderName(repository);
  Revision found;
  try {
    found = hub.Resolve(repository, revision);
  } catch (const Error& error) {
    std::optional<Pulled> cached = FindCached(home, revision);
    if (error.code() != ErrorCode::kUnavailable || !cached) throw;
    cached->unreachable = error.what();
    return *cached;
  }

  const Path locks = hub.cache / ".locks" / home.filename();
  Pulled pulled{.folder = home / "snapshots" / found.commit, .commit = found.commit};
  const auto fetch = [&](const std::string& name) {
    const RemoteFile file = hub.Describe(repository, found.commit, name);
    const Path blob = home / "blobs" / file.hash;
    const Path link = pulled.folder / name;
    for (const Path& folder : {locks, blob.parent_path(), link.parent_path()})
      std::filesystem::create_directories(folder);
    const Descriptor lock = LockFile(locks / (file.hash + ".lock"), true);
    const auto is_whole = [&](const Path& path) {
      return IdentifyFile(path).value_or(FileIdentity{.size = -1}).size == file.size;
    };
    pulled.bytes += file.size;
    if (is_whole(link)) return;
    if (!is_whole(blob)) Download(file, blob, [&](int64_t have) { on_progress(name, have, file.size); });
    std::filesystem::remove(link);
    std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), link);
  };

  ForEachServedFile(repository, found, pulled.folder, fetch);
  MarkAbsentFiles(home, found);
  if (revision != found.commit) WriteCacheFile(home / "refs" / revision, found.commit);
  return pulled;
}

void PointMainAt(const Hub& hub, const std::string& repository, const std::string& commit) {
  WriteCacheFile(hub.cache / HubFolderName(repository) / "refs/main", commit);
}

}  // namespace ballast
