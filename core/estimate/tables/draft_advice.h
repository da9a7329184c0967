#pragma once

#include <string>

#include "core/estimate/model_needs.h"

namespace ballast {

// For a generator on the CPU. Empty if no draft model would pay.
std::string AdviseOnDraft(const ModelNeeds& needs, const Placement& placement);

}  // namespace ballast
