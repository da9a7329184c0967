#pragma once

#include <ballast/v1/ballast.pb.h>

#include "core/estimate/model_needs.h"

namespace ballast {

// What paging a mixture's experts costs, at the daemon's budgets and at others. Throws kInvalidArgument for a
// hit rate or a rate of reading that cannot be.
v1::MixtureEstimate EstimateMixture(const ModelDescription& model, const ModelNeeds& needs,
                                    const v1::EstimateRequest& request, const Deployment& daemon);

}  // namespace ballast
