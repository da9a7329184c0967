#pragma once

#include <memory_resource>
#include <vector>

#include "core/chat/chat.h"
#include "core/chat/jinja/value.h"

namespace ballast {

struct OfferedTool {
  jinja::Value name;        // Text.
  jinja::Value parameters;  // Its JSON Schema. Undefined or none if it has no parameters.
  bool strict = false;
};

// The tools that the reply may call: all that have a name, or the one that is forced. Throws kInvalidArgument
// for one that is not a JSON object.
std::pmr::vector<OfferedTool> OfferedTools(const Chat& chat, jinja::Sandbox& box);

}  // namespace ballast
