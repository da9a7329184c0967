#include "core/formats/gguf_folder.h"

#include <algorithm>
#include <system_error>

#include "core/base/error.h"
#include "core/formats/hub_snapshot.h"
#include "core/os/file_writers.h"

namespace ballast {
namespace {

template <typename Entered>
std::vector<Path> GgufFilesIn(const Path& folder, const Entered& entered) {
  constexpr int kDeepest = 2;
  std::vector<Path> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           entry(folder,
                 std::filesystem::directory_options::skip_permission_denied |
                     std::filesystem::directory_options::follow_directory_symlink,
                 error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (entry.depth() == kDeepest || name.starts_with('.') || !entered(name))
      entry.disable_recursion_pending();
    if (std::error_code gone; IsGgufName(entry->path()) && !entry->is_directory(gone))
      files.push_back(entry->path());
  }
  return files;
}

}  // namespace

std::vector<Path> FindLooseGgufs(const Path& folder) {
  std::vector<Path> files;
  for (const GgufModel& model : GgufModelsAmong(GgufFilesIn(folder, [](std::string_view) { return false; })))
    files.push_back(model.file);
  return files;
}

std::vector<GgufModel> FindGgufs(const Path& folder) {
  const bool snapshot = HubSnapshot::At(folder).has_value();
  return GgufModelsAmong(
      GgufFilesIn(folder, [&](std::string_view name) { return snapshot || !QuantizationIn(name).empty(); }));
}

std::vector<GgufModel> FindGgufs(std::span<const Path> snapshots) {
  std::vector<GgufModel> models;
  for (const Path& snapshot : snapshots) {
    for (const GgufModel& model : FindGgufs(snapshot)) {
      const auto newer = std::ranges::find(models, model.tag, &GgufModel::tag);
      if (newer == models.end()) {
        models.push_back(model);
      } else if (!GgufLooksWhole(newer->file) && GgufLooksWhole(model.file)) {
        *newer = model;
      }
    }
  }
  std::ranges::sort(models, {}, &GgufModel::tag);
  return models;
}

bool GgufLooksWhole(const Path& file) {
  try {
    for (const Path& shard : GgufShards(file)) RefuseIfBeingWritten(File(shard));
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::optional<GgufModel> ChooseGguf(std::span<const GgufModel> models, std::string_view tag) {
  const std::vector<GgufModel> matches = MatchGgufs(models, tag);
  if (matches.empty()) return std::nullopt;
  if (matches.size() == 1) return matches[0];
  const auto whole =
      std::ranges::find_if(matches, [](const GgufModel& model) { return GgufLooksWhole(model.file); });
  return whole == matches.end() ? matches[0] : *whole;
}

}  // namespace ballast
