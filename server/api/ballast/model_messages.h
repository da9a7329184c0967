#pragma once

#include <ballast/v1/ballast.pb.h>

#include <vector>

#include "core/catalog/model_listing.h"

namespace ballast {

// What ListModels answers, without the sizes on disk.
v1::ListModelsResponse ListReplyOf(const std::vector<ModelListing>& listings);

}  // namespace ballast
