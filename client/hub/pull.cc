#include "client/hub/pull.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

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

bool IsDescription(const std::string& file) {
  constexpr std::array kGlobs = {"config.json",
                                 "generation_config.json",
                                 "tokenizer.json",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "chat_template.jinja",
                                 "modules.json",
                                 "sentence_bert_config.json",
                                 "config_sentence_transformers.json",
                                 "[0-9]_*/config.json",
                                 "ballast.yaml"};
  return std::ranges::any_of(
      kGlobs, [&](const char* glob) { return fnmatch(glob, file.c_str(), FNM_PATHNAME) == 0; });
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
  if (!has("config.json") && has(kAdapterConfigFile) && has(kAdapterWeightsFile)) {
    fetch(std::string(kAdapterConfigFile));
    fetch(std::string(kAdapterWeightsFile));
    return;
  }
  if (!has("config.json") || (!has(kSingle) && !has(kIndex)))
    FailFile("{} has no {}, so Ballast cannot serve it", repository,
             has("config.json") ? kSingle : "config.json");
  for (const std::string& file : revision.files) {
    if (IsDescription(file) || (file == "vocab.txt" && !has("tokenizer.json"))) fetch(file);
  }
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

  if (revision != found.commit) {
    const Path reference = home / "refs" / revision;
    std::filesystem::create_directories(reference.parent_path());
    WriteFileAtomically(reference, found.commit);
  }
  return pulled;
}

}  // namespace ballast
