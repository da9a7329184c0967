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
#include "core/formats/model_folder.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

constexpr std::string_view kSingle = "model.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";

// What a daemon looks for in a model's folder or an adapter's, besides the weights.
constexpr std::array kDescriptions = {"config.json",
                                      "adapter_config.json",
                                      "generation_config.json",
                                      "tokenizer.json",
                                      "tokenizer_config.json",
                                      "special_tokens_map.json",
                                      "added_tokens.json",
                                      "chat_template.jinja",
                                      "chat_template.json",
                                      "modules.json",
                                      "config_sentence_transformers.json",
                                      "sentence_bert_config.json",
                                      "sentence_roberta_config.json",
                                      "sentence_distilbert_config.json",
                                      "sentence_camembert_config.json",
                                      "sentence_albert_config.json",
                                      "sentence_xlm-roberta_config.json",
                                      "sentence_xlnet_config.json",
                                      "ballast.yaml"};
constexpr std::array kDescriptionsInFolders = {"[0-9]_*/config.json", "additional_chat_templates/*.jinja"};

bool IsDescription(const std::string& file) {
  const auto matches = [&](const char* glob) { return fnmatch(glob, file.c_str(), FNM_PATHNAME) == 0; };
  return std::ranges::any_of(kDescriptions, matches) || std::ranges::any_of(kDescriptionsInFolders, matches);
}

// The daemon that reads the cache may be another user's, so only the umask limits who can read this.
void WriteCacheFile(const Path& path, std::string_view content) {
  std::filesystem::create_directories(path.parent_path());
  WriteFileAtomically(path, content, DraftFile::kShared);
}

// A cache may hold only some of a repository's files, so huggingface_hub marks those that it has looked for
// in vain. A daemon takes a file to be absent only on such word.
void MarkAbsentFiles(const Path& home, const Revision& revision) {
  std::vector<std::string_view> sought = {kSingle, kIndex, kAdapterWeightsFile, "vocab.txt"};
  sought.insert(sought.end(), kDescriptions.begin(), kDescriptions.end());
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
  std::set<std::string> files = {std::string(kSingle)};
  if (IdentifyFile(cached.folder / kIndex)) files = ShardsOf(cached.folder / kIndex);
  files.insert("config.json");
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
  const bool has_model = has("config.json") && (has(kSingle) || has(kIndex));
  if (!has_adapter && !has_model) {
    std::string_view missing = "config.json";
    if (has("config.json")) missing = kSingle;
    if (has(kAdapterConfigFile)) missing = kAdapterWeightsFile;
    FailFile("{} has no {}, so Ballast cannot serve it", repository, missing);
  }
  for (const std::string& file : revision.files) {
    if (IsDescription(file) || (file == "vocab.txt" && !has("tokenizer.json"))) fetch(file);
  }
  if (has_adapter) fetch(std::string(kAdapterWeightsFile));
  if (!has_model) return;
  fetch(std::string(has(kSingle) ? kSingle : kIndex));
  if (!has(kSingle)) std::ranges::for_each(ShardsOf(folder / kIndex), fetch);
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
