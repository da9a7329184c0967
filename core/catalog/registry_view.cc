#include "core/catalog/registry_view.h"

namespace ballast {

std::vector<ModelListing> RegistryView::List(const ModelSurvey::Problems& surveyed) const {
  std::map<std::string, ModelFolder> folders = catalog.Folders();
  folders.insert(arriving.begin(), arriving.end());
  std::vector<ModelListing> listings;
  listings.reserve(folders.size());
  for (const auto& [name, folder] : folders) {
    ModelListing& listing = listings.emplace_back(known.contains(name) ? known.at(name) : ModelListing());
    listing.name = name;
    listing.version = folder.version;
    listing.path = folder.path;

    const auto found = surveyed.find(name);
    if (catalog.RegistrationOf(name).unloaded) {
      listing.state = ModelListing::State::kUnloaded;
      listing.problem.clear();
    } else if (found != surveyed.end() && !found->second.empty()) {
      listing.state = ModelListing::State::kFailed;
      listing.problem = found->second;
    } else if (found != surveyed.end() && failed_in_files.contains(name)) {
      listing.state = ModelListing::State::kAvailable;
      listing.problem.clear();
    }
  }
  return listings;
}

}  // namespace ballast
