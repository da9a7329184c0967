#pragma once

#include "core/formats/json_value.h"
#include "core/nn/network.h"

namespace ballast {

// Builds the network that a config.json describes. A language model that is `pooled` embeds. Throws
// kFailedPrecondition, naming the field, for an architecture or a setting that is not supported.
Network DescribeNetwork(const JsonValue& config, bool pooled = false);

// Lets an adapter that was tuned on a multimodal checkpoint suit the network of its text model alone.
void AcceptMultimodalNames(Network& network);

}  // namespace ballast
