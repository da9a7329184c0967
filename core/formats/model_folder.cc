#include "core/formats/model_folder.h"

#include <algorithm>
#include <array>
#include <system_error>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/model_files.h"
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
ModelFolder FirstWhole(const std::vector<ModelFolder>& candidates) {
  if (candidates.size() == 1) return candidates[0];
  const auto has_weights = [](const ModelFolder& folder) { return HasWeights(folder.path); };
  auto chosen = std::ranges::find_if(candidates, has_weights);
  if (chosen == candidates.end()) return candidates[0];
  for (auto older = std::next(chosen); older != candidates.end(); ++older) {
    if (FallsShortOf(chosen->path, older->path) && has_weights(*older)) chosen = older;
  }
  return *chosen;
}

// A Hugging Face cache keeps the content that its repositories share in blobs/.
bool IsPartOfCache(const Path& folder) {
  const std::string name = folder.filename();
  if (name == "blobs") return !DescribesModel(ResolveModelFolder(folder).path);
  return name.starts_with("datasets--") || name.starts_with("spaces--") || name.starts_with("kernels--");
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
  if (DescribesModel(path)) return {path};
  std::vector<ModelFolder> candidates;
  for (const Path& snapshot : HubSnapshot::Candidates(path)) candidates.push_back({snapshot});
  if (!candidates.empty()) return FirstWhole(candidates);

  std::map<int64_t, Path, std::greater<>> versions;
  for (const Path& folder : Subfolders(path)) {
    const int64_t number = ParseInteger(folder.filename().native()).value_or(-1);
    if (number >= 0) versions.emplace(number, folder);
  }
  for (const auto& [number, folder] : versions) candidates.push_back({folder, std::to_string(number)});
  return candidates.empty() ? ModelFolder{path} : FirstWhole(candidates);
}

std::optional<ModelFolder> FindModel(const std::vector<Path>& roots, std::string_view name) {
  if (!IsModelName(name)) return std::nullopt;
  const bool plain = name.find('/') == std::string_view::npos && !HubRepositoryName(name);
  for (const Path& root : roots) {
    if (plain && IsFolder(root / name) && !IsPartOfCache(root / name)) return ResolveModelFolder(root / name);
    if (IsFolder(root / HubFolderName(name))) return ResolveModelFolder(root / HubFolderName(name));
  }
  return std::nullopt;
}

std::map<std::string, ModelFolder> ListModels(const std::vector<Path>& roots) {
  std::map<std::string, ModelFolder> models;
  for (const Path& root : roots) {
    for (const Path& folder : Subfolders(root)) {
      if (IsPartOfCache(folder)) continue;
      const std::string name = HubRepositoryName(folder.filename().native()).value_or(folder.filename());
      if (IsModelName(name)) models.try_emplace(name, ResolveModelFolder(folder));
    }
  }
  return models;
}

}  // namespace ballast
