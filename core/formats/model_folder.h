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
  // The folder with config.json or the program; a GGUF file, the first if it is split; or Ollama's manifest.
  Path path;
  std::string version = "1";  // The number of its version folder, if it has one.
};

// Throws kInvalidArgument unless `name` is `model` or `org/model`, in printable text, or one of Ollama's.
void CheckModelName(std::string_view name);

// Throws kPermissionDenied unless `path`, with its links followed, is in one of `roots`. It says nothing of
// what is there.
void CheckLoadPath(const Path& path, const std::vector<Path>& roots);

// The .pt2 files in a folder.
std::vector<Path> FindArchives(const Path& folder);

// What to read for a model at `path`: itself, its highest numbered version, or, in a Hugging Face cache, the
// snapshot of its main branch. A version or a snapshot that is not whole gives way to an earlier one that is.
// A folder whose only weights are GGUF files means the best of those.
ModelFolder ResolveModelFolder(const Path& path);
// The same, but it throws kFailedPrecondition, with the choices, if none of those files is the obvious one.
ModelFolder ResolveOneModel(const Path& path);

struct FoundModel {
  ModelFolder folder;
  std::string name;  // As it is listed. A model may answer to others too, such as its name without a tag.
};

// The model called `name` under the first of `roots` that has it. A root may also be one GGUF file.
std::optional<FoundModel> FindModel(const std::vector<Path>& roots, std::string_view name);
// Throws kNotFound for a name that FindModel() does not find, with the tags that there are for it.
[[noreturn]] void FailNotServed(const std::vector<Path>& roots, std::string_view name);

// Every model that FindModel() would find, each under one name.
std::map<std::string, ModelFolder> ListModels(const std::vector<Path>& roots);

}  // namespace ballast
