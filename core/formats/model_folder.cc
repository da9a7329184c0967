#include "core/formats/model_folder.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/gguf_folder.h"
#include "core/formats/loose_ggufs.h"
#include "core/formats/model_files.h"
#include "core/formats/ollama_store.h"
#include "core/formats/safetensors.h"
#include "core/os/file_writers.h"

namespace ballast {
namespace {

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

bool DescribesModel(const Path& path) {
  return IdentifyFile(path / kConfigFile) || IdentifyFile(path / kScriptFile) ||
         IdentifyFile(path / kAdapterConfigFile) || !FindArchives(path).empty();
}

// Shards are counted by their names, as in model-00001-of-00003.safetensors, since this runs for each request
// and their index is large.
bool HasAllShards(const Path& folder) {
  const std::vector<Path> shards = Entries(folder, [](const Path& file) {
    return file.extension() == ".safetensors" && file.filename().native().starts_with("model");
  });
  std::map<int64_t, int64_t> whole_by_total;
  for (const Path& shard : shards) {
    const std::string stem = shard.stem();
    const size_t of = stem.rfind("-of-");
    const int64_t total = of == std::string::npos ? 0 : ParseInteger(stem.substr(of + 4)).value_or(0);
    whole_by_total[total] += LooksWhole(shard) ? 1 : 0;
  }
  return std::ranges::any_of(
      whole_by_total, [](const auto& count) { return count.second >= std::max<int64_t>(count.first, 1); });
}

// A program is a zip archive, which ends with its directory.
bool ArchiveLooksWhole(const Path& path) {
  constexpr int64_t kTailBytes = (64 << 10) + 22;  // The end record, and the longest comment after it.
  try {
    const File file(path);
    RefuseIfBeingWritten(file);
    const int64_t bytes = std::min(file.size(), kTailBytes);
    return file.Read(file.size() - bytes, bytes).rfind("PK\5\6") != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

bool HasWeights(const Path& folder) {
  if (IdentifyFile(folder / kAdapterConfigFile)) return LooksWhole(folder / kAdapterWeightsFile);
  if (ArchiveLooksWhole(folder / kScriptFile) || std::ranges::any_of(FindArchives(folder), ArchiveLooksWhole))
    return true;
  if (!IdentifyFile(folder / kConfigFile)) return false;
  return LooksWhole(folder / kWeightsFile) ||
         (IdentifyFile(folder / kWeightIndexFile) && HasAllShards(folder));
}

// Whether it has weights other than GGUF's, or the start of them. A GGUF repository may have a config.json
// too.
bool HasOwnWeights(const Path& folder) {
  const auto is_weights = [](const Path& file) {
    const std::string name = file.filename();
    return (name.starts_with("model") && name.ends_with(".safetensors")) || name == kWeightIndexFile ||
           name == kAdapterConfigFile || name == kScriptFile;
  };
  return !Entries(folder, is_weights).empty() || !FindArchives(folder).empty();
}

bool HasWeightsOrGguf(const Path& folder) {
  if (HasOwnWeights(folder)) return HasWeights(folder);
  return std::ranges::any_of(FindGgufs(folder), GgufLooksWhole, &GgufModel::file);
}

// Whether `newer` lacks a file that `older` is served with, and that its repository is not known to have
// dropped.
bool FallsShortOf(const Path& newer, const Path& older) {
  constexpr auto kServedWith = std::to_array<std::string_view>(
      {kGenerationFile, kTokenizerFile, kTokenizerConfigFile, kSpecialTokensFile, kTemplateFile, kModulesFile,
       kUsualPoolingFile, kSentenceTransformerFiles[0], kSentenceModelFile});
  const std::optional<HubSnapshot> snapshot = HubSnapshot::At(newer);
  return snapshot && std::ranges::any_of(kServedWith, [&](std::string_view file) {
           return !IdentifyFile(newer / file) && IdentifyFile(older / file) &&
                  snapshot->Explain(file) != HubSnapshot::Lack::kAbsent;
         });
}

// If none is whole it is the first, so that the refusal says what that one lacks.
ModelFolder FirstWhole(const std::vector<ModelFolder>& candidates, bool (*is_whole)(const Path&)) {
  if (candidates.size() == 1) return candidates[0];
  const auto has_weights = [&](const ModelFolder& folder) { return is_whole(folder.path); };
  auto chosen = std::ranges::find_if(candidates, has_weights);
  if (chosen == candidates.end()) return candidates[0];
  for (auto older = std::next(chosen); older != candidates.end(); ++older) {
    if (FallsShortOf(chosen->path, older->path) && has_weights(*older)) chosen = older;
  }
  return *chosen;
}

// What a model's folder holds: perhaps a model of its own, and perhaps GGUF files, each under a tag.
class Holdings {
 public:
  explicit Holdings(const Path& path) : own_{path} {
    if (DescribesModel(path)) return;
    std::vector<ModelFolder> candidates;
    snapshots_ = HubSnapshot::Candidates(path);
    candidates.reserve(snapshots_.size());
    for (const Path& snapshot : snapshots_) candidates.push_back({snapshot});
    if (!candidates.empty()) {
      own_ = FirstWhole(candidates, HasWeights);
      return;
    }
    std::map<int64_t, Path, std::greater<>> versions;
    for (const Path& folder : Subfolders(path)) {
      const int64_t number = ParseInteger(folder.filename().native()).value_or(-1);
      if (number >= 0) versions.emplace(number, folder);
    }
    for (const auto& [number, folder] : versions) candidates.push_back({folder, std::to_string(number)});
    if (!candidates.empty()) own_ = FirstWhole(candidates, HasWeightsOrGguf);
  }

  const ModelFolder& own() const { return own_; }
  std::vector<GgufModel> Ggufs() const {
    return snapshots_.empty() ? FindGgufs(own_.path) : FindGgufs(snapshots_);
  }

  // Nothing if it has no such tag, or if it takes one to choose among its files.
  std::optional<FoundModel> Find(const std::string& name, std::string_view tag) const {
    if (tag.empty() && HasOwnWeights(own_.path)) return FoundModel{own_, name};
    const std::vector<GgufModel> ggufs = Ggufs();
    if (tag.empty() && ggufs.empty()) return FoundModel{own_, name};
    const std::optional<GgufModel> chosen = ChooseGguf(ggufs, tag);
    return chosen ? std::optional(Named(name, *chosen, ggufs.size())) : std::nullopt;
  }

  std::vector<FoundModel> List(const std::string& name) const {
    const std::vector<GgufModel> ggufs = Ggufs();
    std::vector<FoundModel> models;
    if (ggufs.empty() || HasOwnWeights(own_.path)) models.push_back({own_, name});
    for (const GgufModel& gguf : ggufs) models.push_back(Named(name, gguf, ggufs.size()));
    return models;
  }

 private:
  // A repository's file always has its tag, so that pulling a second does not rename the first.
  FoundModel Named(const std::string& name, const GgufModel& gguf, size_t count) const {
    const bool alone = count == 1 && name.find('/') == std::string::npos && !HasOwnWeights(own_.path);
    return {{gguf.file, own_.version}, alone ? name : Format("{}:{}", name, gguf.tag)};
  }

  ModelFolder own_;
  std::vector<Path> snapshots_;
};

// A Hugging Face cache keeps the content that its repositories share in blobs/.
bool IsPartOfCache(const Path& folder) {
  const std::string name = folder.filename();
  if (name == "blobs") return !DescribesModel(Holdings(folder).own().path);
  return name.starts_with("datasets--") || name.starts_with("spaces--") || name.starts_with("kernels--");
}

bool IsModelFolder(const Path& path) {
  return IsFolder(path) && !IsPartOfCache(path) && !IsPartOfOllamaStore(path);
}

bool IsGgufFile(const Path& path) { return IsGgufName(path) && !IsFolder(path); }

// The files that are served under their own names.
std::vector<Path> GgufsOfRoot(const Path& root) {
  return IsGgufFile(root) ? std::vector{FirstGgufShard(root)} : FindLooseGgufs(root);
}

std::optional<Path> FolderCalled(const Path& root, std::string_view name) {
  if (!IsModelName(name)) return std::nullopt;
  const bool plain = name.find('/') == std::string_view::npos && !HubRepositoryName(name);
  if (plain && IsModelFolder(root / name)) return root / name;
  if (IsFolder(root / HubFolderName(name))) return root / HubFolderName(name);
  return std::nullopt;
}

// A name is first taken as it is written, since a folder's or a file's may have a colon.
std::optional<FoundModel> FindInRoot(const Path& root, const std::string& name) {
  const std::optional<Path> folder = FolderCalled(root, name);
  std::optional<FoundModel> of_folder = folder ? Holdings(*folder).Find(name, "") : std::nullopt;
  if (of_folder && of_folder->name == name) return of_folder;
  if (IsModelName(name) && name.find('/') == std::string::npos) {
    const std::optional<Path> file = IsGgufFile(root) ? FirstGgufShard(root) : FindLooseGguf(root, name);
    if (file && GgufStem(*file) == name) return FoundModel{{*file}, name};
  }
  if (of_folder) return of_folder;
  const std::optional<Path> manifest = FindOllamaModel(root, name);
  return manifest ? std::optional(FoundModel{{*manifest}, OllamaNameOf(*manifest)}) : std::nullopt;
}

bool LiesIn(const Path& path, const std::vector<Path>& roots) {
  std::error_code error;
  const Path real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  const auto holds = [&](const Path& root) {
    const Path base = std::filesystem::canonical(root, error);
    return !error && std::ranges::mismatch(base, real).in1 == base.end();
  };
  return !error && path.native().find('\0') == std::string::npos && std::ranges::any_of(roots, holds);
}

}  // namespace

void CheckModelName(std::string_view name) {
  if (IsModelName(name) || IsOllamaName(name)) return;
  FailArgument(
      "{} is not a model name: use `name` or `org/name`, in up to 200 bytes, not starting with a dot",
      Quoted(name));
}

void CheckLoadPath(const Path& path, const std::vector<Path>& roots) {
  // The other shards of a GGUF are read from beside the path, wherever that itself leads.
  const bool alone = GgufShards(path).size() == 1 || std::ranges::count(roots, path) > 0;
  if (LiesIn(path, roots) && (alone || LiesIn(std::filesystem::absolute(path).parent_path(), roots))) return;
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
  if (IsGgufFile(path)) return {FirstGgufShard(path)};
  const Holdings holdings(path);
  const std::optional<FoundModel> found = holdings.Find("", "");
  return found ? found->folder : holdings.own();
}

ModelFolder ResolveOneModel(const Path& path) {
  if (!IsFolder(path)) return ResolveModelFolder(path);
  const Holdings holdings(path);
  if (const std::optional<FoundModel> found = holdings.Find("", "")) return found->folder;
  FailFile("{} holds several GGUF models ({}); give the path of the file that you mean", path.native(),
           TagsOf(holdings.Ggufs()));
}

std::optional<FoundModel> FindModel(const std::vector<Path>& roots, std::string_view name) {
  const TaggedName tagged = TaggedName::Parse(name);
  const auto find_tagged = [&](const Path& root) -> std::optional<FoundModel> {
    const std::optional<Path> folder = FolderCalled(root, tagged.repository);
    return folder ? Holdings(*folder).Find(tagged.repository, tagged.tag) : std::nullopt;
  };
  // What is listed under a name comes before what merely answers to it, in whichever root.
  std::optional<FoundModel> answering;
  for (const Path& root : roots) {
    std::optional<FoundModel> found = FindInRoot(root, std::string(name));
    if (!found && tagged.repository != name) found = find_tagged(root);
    if (found && found->name == name) return found;
    if (!answering) answering = std::move(found);
  }
  return answering;
}

void FailNotServed(const std::vector<Path>& roots, std::string_view name) {
  const std::string repository = TaggedName::Parse(name).repository;
  for (const Path& root : roots) {
    const std::optional<Path> folder = FolderCalled(root, repository);
    const std::vector<GgufModel> ggufs = folder ? Holdings(*folder).Ggufs() : std::vector<GgufModel>();
    if (ggufs.empty()) continue;
    FailNoSuchModel("there is no model {}; write {} and one of the tags that are here: {}", Quoted(name),
                    Quoted(repository + ":"), TagsOf(ggufs));
  }
  FailNoSuchModel("there is no model {}; `ballast list` shows those there are", Quoted(name));
}

std::map<std::string, ModelFolder> ListModels(const std::vector<Path>& roots) {
  std::map<std::string, ModelFolder> models;
  for (const Path& root : roots) {
    for (const Path& folder : Entries(root, IsModelFolder)) {
      const std::string name = HubRepositoryName(folder.filename().native()).value_or(folder.filename());
      for (const FoundModel& model : Holdings(folder).List(name)) {
        if (IsModelName(model.name)) models.try_emplace(model.name, model.folder);
      }
    }
    for (const Path& file : GgufsOfRoot(root)) {
      if (IsModelName(GgufStem(file))) models.try_emplace(GgufStem(file), file);
    }
    for (const auto& [name, manifest] : ListOllamaModels(root)) models.try_emplace(name, manifest);
  }
  return models;
}

}  // namespace ballast
