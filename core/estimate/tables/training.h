#pragma once

#include <ballast/v1/ballast.pb.h>

#include <vector>

#include "core/estimate/model_needs.h"
#include "core/estimate/tables/inventory.h"

namespace ballast {

// Adds what one step of AdamW would take: full and LoRA, with and without checkpointing.
void AddTraining(const ModelDescription& model, const ModelNeeds& needs,
                 const std::vector<InventoryItem>& items, int64_t lora_rank, v1::EstimateResponse& out);

}  // namespace ballast
