#include "client/hub/pull.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <set>
#include <vector>

#include "client/hub/download.h"
#include "client/hub/hub_gguf.h"
#include "client/hub/outline.h"
#include "core/base/error.h"
#include "core/formats/gguf_folder.h"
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
    if (revision.Has(name) || IdentifyFile(marker)) continue;
    if (!std::ofstream(marker)) FailFile("cannot write {}: {}", marker.native(), SystemMessage(errno));
  }
}

std::set<std::string> ShardsOf(const Path& index) {
  const File file(index);
  return ShardNames(JsonValue::Parse(file.Read(0, file.size()), index));
}

// Nothing if one is missing.
std::optional<int64_t> BytesOfAll(const Path& folder, const std::vector<Path>& files) {
  int64_t bytes = 0;
  for (const Path& name : files) {
    const std::optional<FileIdentity> file = IdentifyFile(folder / name);
    if (!file) return std::nullopt;
    bytes += file->size;
  }
  return bytes;
}

std::vector<Path> WeightFilesIn(const Path& snapshot) {
  if (IdentifyFile(snapshot / kAdapterConfigFile)) return {kAdapterWeightsFile};
  if (!IdentifyFile(snapshot / kWeightIndexFile)) return {kConfigFile, kWeightsFile};
  std::vector<Path> files = {kConfigFile};
  std::ranges::copy(ShardsOf(snapshot / kWeightIndexFile), std::back_inserter(files));
  return files;
}

// What the revision pointed to when it was last pulled, if its weights are there.
std::optional<Pulled> FindCached(const Path& home, const TaggedName& name, const std::string& revision) {
  const std::string commit(Trimmed(ReadSystemFile(home / "refs" / revision).value_or(revision)));
  const Path snapshot = home / "snapshots" / commit;
  if (name.tag.empty()) {
    if (const std::optional<int64_t> bytes = BytesOfAll(snapshot, WeightFilesIn(snapshot)))
      return Pulled{.name = name, .path = snapshot, .commit = commit, .bytes = *bytes};
  }
  // Main may have moved on with the pull of another quantization.
  const std::vector<Path> snapshots =
      revision == "main" ? HubSnapshot::Candidates(home) : std::vector{snapshot};
  const std::optional<GgufModel> gguf = ChooseGguf(FindGgufs(snapshots), name.tag);
  const std::optional<int64_t> bytes = gguf ? BytesOfAll({}, GgufShards(gguf->file)) : std::nullopt;
  if (!bytes) return std::nullopt;
  return Pulled{.name = {name.repository, gguf->tag},
                .path = gguf->file,
                .commit = *gguf->file.lexically_relative(home / "snapshots").begin(),
                .bytes = *bytes};
}

// Returns its size.
int64_t FetchIntoCache(const Hub& hub, const std::string& repository, const std::string& commit,
                       const std::string& name, const PullHooks& hooks) {
  const Path home = std::filesystem::absolute(hub.cache) / HubFolderName(repository);
  const Path locks = hub.cache / ".locks" / home.filename();
  const RemoteFile file = hub.Describe(repository, commit, name);
  const Path blob = home / "blobs" / file.hash;
  const Path link = home / "snapshots" / commit / name;
  for (const Path& folder : {locks, blob.parent_path(), link.parent_path()})
    std::filesystem::create_directories(folder);
  const Descriptor lock = LockFile(locks / (file.hash + ".lock"), true);
  const auto is_whole = [&](const Path& path) {
    return IdentifyFile(path).value_or(FileIdentity{.size = -1}).size == file.size;
  };
  if (is_whole(link)) return file.size;
  if (!is_whole(blob)) Download(file, blob, [&](int64_t have) { hooks.on_progress(name, have, file.size); });
  std::filesystem::remove(link);
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), link);
  return file.size;
}

}  // namespace

void ForEachServedFile(const std::string& repository, const Revision& revision, const Path& folder,
                       const std::function<void(const std::string&)>& fetch) {
  const bool has_adapter = revision.HasAdapter();
  const bool has_model = revision.HasCheckpoint();
  if (!has_adapter && !has_model) {
    std::string_view missing = kConfigFile;
    if (revision.Has(kConfigFile)) missing = kWeightsFile;
    if (revision.Has(kAdapterConfigFile)) missing = kAdapterWeightsFile;
    FailFile("{} has no {}, so Ballast cannot serve it; look on the hub for a copy in safetensors or GGUF",
             repository, missing);
  }
  for (const std::string& file : revision.files) {
    if (IsDescription(file) || (file == kWordListFile && !revision.Has(kTokenizerFile))) fetch(file);
  }
  if (has_adapter) fetch(std::string(kAdapterWeightsFile));
  if (!has_model) return;
  for (const std::string& file : revision.files) {
    if (Matches("[0-9]_*/model.safetensors", file)) fetch(file);  // Such as a Dense module's weights.
  }
  fetch(std::string(revision.Has(kWeightsFile) ? kWeightsFile : kWeightIndexFile));
  if (!revision.Has(kWeightsFile)) std::ranges::for_each(ShardsOf(folder / kWeightIndexFile), fetch);
}

Pulled Pull(const Hub& hub, const std::string& name, const std::string& revision, const PullHooks& hooks) {
  const TaggedName tagged = ParseHubName(name);
  const std::string& repository = tagged.repository;
  if (revision.empty() || revision.starts_with('/') || revision.find("..") != std::string::npos) {
    FailArgument("{} is not a branch, a tag or a commit", Quoted(revision));
  }
  const Path home = std::filesystem::absolute(hub.cache) / HubFolderName(repository);
  Revision found;
  try {
    found = hub.Resolve(repository, revision);
  } catch (const Error& error) {
    std::optional<Pulled> cached = FindCached(home, tagged, revision);
    if (error.code() != ErrorCode::kUnavailable || !cached) throw;
    cached->unreachable = error.what();
    return *cached;
  }

  const Path snapshot = home / "snapshots" / found.commit;
  Pulled pulled{.name = tagged, .path = snapshot, .commit = found.commit};
  const auto fetch = [&](const std::string& file) {
    pulled.bytes += FetchIntoCache(hub, repository, found.commit, file, hooks);
  };
  const std::optional<GgufModel> gguf = ChooseHubGguf(tagged, found);
  if (gguf) {
    pulled.name.tag = gguf->tag;
    pulled.path = snapshot / gguf->file;
  }
  const bool has_weights =
      BytesOfAll(snapshot, gguf ? GgufShards(gguf->file) : WeightFilesIn(snapshot)).has_value();
  if (hooks.check && !has_weights) {
    const Outline outline(hub, pulled.name, found,
                          [&](const Path& folder) { hooks.check(folder, PullHooks::Part::kConfiguration); });
    outline.Read([&](const Path& model) { hooks.check(model, PullHooks::Part::kHeaders); });
  }
  if (gguf) {
    std::ranges::for_each(ServedFilesOf(*gguf, found), fetch);
  } else {
    ForEachServedFile(repository, found, snapshot, fetch);
    MarkAbsentFiles(home, found);
  }
  if (hooks.check && has_weights) hooks.check(pulled.path, PullHooks::Part::kHeaders);
  if (revision != found.commit) WriteCacheFile(home / "refs" / revision, found.commit);
  return pulled;
}

bool IsHalfPulled(const Path& cache, const std::string& name) {
  const TaggedName tagged = TaggedName::Parse(name);
  return FindModel({cache}, name) && !FindCached(cache / HubFolderName(tagged.repository), tagged, "main");
}

void PointMainAt(const Hub& hub, const std::string& repository, const std::string& commit) {
  WriteCacheFile(hub.cache / HubFolderName(repository) / "refs/main", commit);
}

}  // namespace ballast
