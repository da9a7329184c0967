#pragma once

#include <ballast/v1/ballast.pb.h>

#include <vector>

#include "core/estimate/tables/inventory.h"

namespace ballast {

// Adds what the weights would take in each format. docs/estimate.md defines them.
void AddFormats(const std::vector<InventoryItem>& items, int64_t lora_rank, v1::EstimateResponse& out);

}  // namespace ballast
