#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/hub_snapshot.h"
#include "core/formats/model_files.h"
#include "core/os/file.h"

namespace ballast {

struct ModelFolder {
  Path path;                  // Where config.json or the program is.
  std::string version = "1";  // The number of its version folder, if it has one.
};

// Throws kInvalidArgument unless `name` is `model` or `org/model`, in printable text.
void CheckModelName(std::string_view name);

// Throws kPermissionDenied unless `path`, with its links followed, is in one of `roots`. It says nothing of
// what is there.
void CheckLoadPath(const Path& path, const std::vector<Path>& roots);

// The .pt2 files in a folder.
std::vector<Path> FindArchives(const Path& folder);

// The folder to read for a model at `path`: itself, its highest numbered version, or, in a Hugging Face
// cache, the snapshot of its main branch. A version or a snapshot that is not whole gives way to an earlier
// one that is.
ModelFolder ResolveModelFolder(const Path& path);

// The model called `name` under the first of `roots` that has it.
std::optional<ModelFolder> FindModel(const std::vector<Path>& roots, std::string_view name);

// Every model that FindModel() would find.
std::map<std::string, ModelFolder> ListModels(const std::vector<Path>& roots);

}  // namespace ballast
