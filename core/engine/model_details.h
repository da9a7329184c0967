#pragma once

#include "core/engine/requests.h"
#include "core/schedule/model.h"

namespace ballast {

ModelDetails DetailsOf(const Model& model);

}  // namespace ballast
