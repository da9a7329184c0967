#pragma once

#include "core/catalog/model.h"
#include "core/tasks/requests.h"

namespace ballast {

ModelDetails DetailsOf(const Model& model);

}  // namespace ballast
