#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/hub/hub.h"
#include "core/formats/gguf_names.h"

namespace ballast {

// Throws kInvalidArgument unless it is REPOSITORY[:TAG].
TaggedName ParseHubName(const std::string& name);

// The GGUF model that a name means among a revision's files, with all its shards. Nothing if the name has no
// tag and the repository has safetensors to serve, or no GGUF. Throws, with the choices, if there is no such
// tag or it takes one.
std::optional<GgufModel> ChooseHubGguf(const TaggedName& name, const Revision& revision);

// The files that serving it needs, its shards first.
std::vector<std::string> ServedFilesOf(const GgufModel& model, const Revision& revision);

}  // namespace ballast
