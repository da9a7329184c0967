#include "client/hub/hub_gguf.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/formats/model_files.h"
#include "core/formats/model_folder.h"

namespace ballast {
namespace {

// The listing is the hub's word, and these become paths. A daemon looks two folders deep.
bool StaysInSnapshot(const Path& file) {
  const auto is_plain = [](const Path& part) { return !part.empty() && part.native()[0] != '.'; };
  return file.is_relative() && std::distance(file.begin(), file.end()) <= 3 &&
         std::all_of(file.begin(), file.end(), is_plain) && Printable(file.native()) == file.native();
}

}  // namespace

TaggedName ParseHubName(const std::string& name) {
  TaggedName tagged = TaggedName::Parse(name);
  CheckModelName(tagged.repository);
  if (std::ranges::count(tagged.repository, '/') > 1)
    FailArgument("{} is not a model name on the hub: use `org/name` or `org/name:TAG`", Quoted(name));
  return tagged;
}

std::optional<GgufModel> ChooseHubGguf(const TaggedName& name, const Revision& revision) {
  std::vector<Path> files;
  std::ranges::copy_if(revision.files, std::back_inserter(files), StaysInSnapshot);
  const std::vector<GgufModel> models = GgufModelsAmong(std::move(files));
  if (name.tag.empty() && (models.empty() || revision.HasCheckpoint() || revision.HasAdapter()))
    return std::nullopt;
  if (models.empty()) {
    Fail(ErrorCode::kNotFound, "{} has no GGUF model, so leave out {}, or name a repository that has them",
         name.repository, Quoted(":" + name.tag));
  }
  const std::vector<GgufModel> matches = MatchGgufs(models, name.tag);
  if (matches.empty()) {
    Fail(ErrorCode::kNotFound, "{} has {}; write {} and one of these: {}", name.repository,
         name.tag.empty() ? "several GGUF models" : "no tag " + Quoted(name.tag),
         Quoted(name.repository + ":"), TagsOf(models));
  }
  for (const Path& shard : GgufShards(matches[0].file)) {
    if (!revision.Has(shard.native()))
      FailFile("{} lacks the shard {}; choose another of these: {}", name.repository, shard.native(),
               TagsOf(models));
  }
  return matches[0];
}

std::vector<std::string> ServedFilesOf(const GgufModel& model, const Revision& revision) {
  const std::vector<Path> shards = GgufShards(model.file);
  std::vector<std::string> files(shards.begin(), shards.end());
  if (const Path options = model.file.parent_path() / kOptionsFile; revision.Has(options.native()))
    files.push_back(options);
  return files;
}

}  // namespace ballast
