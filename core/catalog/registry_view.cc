#include "core/catalog/registry_view.h"

#include <algorithm>
#include <iterator>

namespace ballast {
namespace {

// `models` are in the order of their names.
ModelListing ListAlias(const ModelCatalog& catalog, const std::string& alias,
                       const std::vector<ModelListing>& models) {
  using State = ModelListing::State;
  if (std::string clash = catalog.ClashOf(alias); !clash.empty())
    return {.name = alias, .state = State::kFailed, .problem = std::move(clash)};
  const std::string name = catalog.OwnName(alias);
  const auto model = std::ranges::lower_bound(models, name, {}, &ModelListing::name);
  if (model == models.end() || model->name != name) {
    return {.name = alias,
            .state = State::kFailed,
            .problem = Format("it is an alias of {}, which is not there; pull it", Quoted(name)),
            .alias_of = name};
  }
  return {.name = alias,
          .version = model->version,
          .path = model->path,
          .state = model->state == State::kLoaded ? State::kAvailable : model->state,
          .problem = model->problem,
          .alias_of = name};
}

}  // namespace

std::vector<ModelListing> RegistryView::List(const ModelSurvey::Problems& surveyed) const {
  std::map<std::string, ModelFolder> folders = catalog.Folders();
  folders.insert(arriving.begin(), arriving.end());
  std::erase_if(folders, [this](const auto& entry) { return catalog.aliases().contains(entry.first); });
  std::vector<ModelListing> listings;
  listings.reserve(folders.size() + catalog.aliases().size());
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

  std::vector<ModelListing> aliases;
  for (const auto& [alias, model] : catalog.aliases()) aliases.push_back(ListAlias(catalog, alias, listings));
  std::ranges::move(aliases, std::back_inserter(listings));
  return listings;
}

}  // namespace ballast
