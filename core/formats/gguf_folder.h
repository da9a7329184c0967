#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/formats/gguf_names.h"

// The GGUF models that folders hold. This runs for each request, so it reads no header.
namespace ballast {

// The GGUF files that lie in the folder itself, but for those that are no model. Of shards, the first.
std::vector<Path> FindLooseGgufs(const Path& folder);

// Those of a model's folder, and of its subfolders that are named for a quantization. In a Hugging Face
// snapshot every subfolder counts.
std::vector<GgufModel> FindGgufs(const Path& folder);

// Those of several snapshots of one repository. A tag means the first that has it whole.
std::vector<GgufModel> FindGgufs(std::span<const Path> snapshots);

// Whether every shard is there, and none is being written.
bool GgufLooksWhole(const Path& file);

// The first that is whole of those that MatchGgufs() gives. If none is, it is the first, so that the refusal
// says what that one lacks.
std::optional<GgufModel> ChooseGguf(std::span<const GgufModel> models, std::string_view tag);

}  // namespace ballast
