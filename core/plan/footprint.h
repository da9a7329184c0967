#pragma once

#include <cstdint>

#include "core/plan/plan.h"

namespace ballast {

// The most tokens of a prompt in one step. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kStepTokens = 256;

// The elements of all the tensors that one layer makes for each token.
int64_t StepWidth(const Plan& plan);
// The most that a step on the CPU over `tokens` tokens allocates, with logits for `logit_rows` of them.
int64_t StepBytes(const Plan& plan, int64_t tokens, int64_t logit_rows);

}  // namespace ballast
