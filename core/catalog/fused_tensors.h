#pragma once

#include <span>

#include "core/formats/safetensors.h"
#include "core/weights/fusion.h"

namespace ballast {

// Replaces each fused tensor by its parts, which stay where they lie in the file. A tensor whose rows cannot
// be shared out is left as it is, for binding to refuse.
void SplitFusedTensors(std::span<const Fusion> fusions, Checkpoint& checkpoint);

}  // namespace ballast
