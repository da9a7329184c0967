#include "core/formats/folder_source.h"

#include <algorithm>
#include <optional>

#include "core/formats/hub_snapshot.h"

namespace ballast {

std::string FolderSource::DoubtAbout(std::string_view part, Doubt doubt) {
  if (Has(part)) return "";
  const std::optional<HubSnapshot> snapshot = HubSnapshot::At(folder_);
  if (!snapshot) return "";
  const HubSnapshot::Lack lack = snapshot->Explain(part);
  const bool listed = lack == HubSnapshot::Lack::kNotFetched;
  if (lack == HubSnapshot::Lack::kAbsent || (doubt == Doubt::kIfKnownToExist && !listed)) return "";

  watched_.Watch(snapshot->MarkerOf(part));
  watched_.Watch(snapshot->listing());
  return Format(
      "{} has not been downloaded, {}; run `ballast pull {}`", PathOf(part).native(),
      listed ? "though the repository has it" : "and the cache does not say whether the repository has one",
      snapshot->repository());
}

JsonValue FolderSource::ReadJson(std::string_view part) {
  watched_.Watch(PathOf(part));
  return JsonValue::Read(PathOf(part), memory_);
}

std::string FolderSource::ReadText(std::string_view part, int64_t most) {
  watched_.Watch(PathOf(part));
  const File file(PathOf(part));
  return file.Read(0, std::min(file.size(), most));
}

bool FolderSource::HasCheckpoint() {
  const bool described = Has(kConfigFile);
  const bool single = Has(kWeightsFile);
  const bool sharded = Has(kWeightIndexFile);
  return described && (single || sharded);
}

}  // namespace ballast
