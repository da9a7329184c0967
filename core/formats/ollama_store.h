#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/os/file.h"

// Ollama's store keeps each model as manifests/HOST/NAMESPACE/MODEL/TAG, which names files in blobs/ by their
// digests. Here a `root` is the store, or the folder that has it as models/, as ~/.ollama does. Nothing here
// reads a manifest, and nothing writes to the store.
namespace ballast {

// Whether it has the form [[HOST/]NAMESPACE/]MODEL[:TAG].
bool IsOllamaName(std::string_view name);

// The manifest of the model that Ollama knows by `name`, in any case of letters. Nothing if `root` is no
// store.
std::optional<Path> FindOllamaModel(const Path& root, std::string_view name);

// Each manifest, by the name that `ollama list` gives it. Empty if `root` is no store.
std::map<std::string, Path> ListOllamaModels(const Path& root);

// Whether a subfolder of a root belongs to a store, and so is no model's folder.
bool IsPartOfOllamaStore(const Path& folder);

// The store that has `path` in the place of a manifest, if any.
std::optional<Path> OllamaStoreOf(const Path& path);

// What `ollama list` calls the model of a manifest.
std::string OllamaNameOf(const Path& manifest);

}  // namespace ballast
