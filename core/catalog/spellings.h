#pragma once

#include <string>
#include <vector>

#include "core/nn/network.h"

namespace ballast {

// The names that a checkpoint or an adapter may have for one of a network's weights or modules, its own
// first.
std::vector<std::string> SpellingsOf(const Network& network, const std::string& name);

}  // namespace ballast
