#pragma once

#include "core/formats/json_value.h"
#include "core/nn/network.h"

namespace ballast {

// Builds the network that a config.json describes. A language model that is `pooled` embeds. Throws
// kFailedPrecondition, naming the field, for an architecture or a setting that is not supported.
Network DescribeNetwork(const JsonValue& config, bool pooled = false);

}  // namespace ballast
