#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/catalog/model_catalog.h"
#include "core/catalog/model_listing.h"
#include "core/catalog/model_survey.h"

namespace ballast {

// What a Registry knew at one moment, from which any thread can list its models.
struct RegistryView {
  // Scans the model folders. A survey's findings go over what the last tries to open have shown.
  std::vector<ModelListing> List(const ModelSurvey::Problems& surveyed = {}) const;

  ModelCatalog catalog;
  // Those that are open, have failed, or are being converted. Their names, versions and paths are left out.
  std::map<std::string, ModelListing> known;
  std::set<std::string> failed_in_files;        // A survey would find their problems again.
  std::map<std::string, ModelFolder> arriving;  // Being converted for a load call, and so not registered yet.
};

}  // namespace ballast
