#pragma once

#include <ballast/v1/ballast.pb.h>

#include <span>
#include <string>

#include "core/estimate/tables/sharing.h"

namespace ballast {

// Unless every one of the `layers` is wanted, a run of layers of one size shares a row.
void PrintEstimate(const v1::EstimateResponse& estimate, bool layers);

// `alone` has an estimate for each of the `names`, all at one budget.
void PrintSharing(std::span<const std::string> names, std::span<const v1::EstimateResponse> alone,
                  const SharedBudgets& together, bool json);

}  // namespace ballast
