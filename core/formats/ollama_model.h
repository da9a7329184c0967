#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/formats/watched_files.h"

namespace ballast {

// What a manifest of Ollama's says, with the content of its small layers.
struct OllamaModel {
  // `manifest` is in a store. Watches it, and each blob that is read. Throws kFailedPrecondition for a model
  // that cannot be served at all.
  static OllamaModel Read(const Path& manifest, WatchedFiles& watched, MemoryManager& memory);

  std::string name;  // As Ollama lists it.
  Path weights;      // A GGUF file, which is there and has the size that the manifest gives.
  JsonValue config;
  JsonValue parameters;
  JsonValue messages;
  std::optional<std::string> chat_template;
  std::string system;
  std::vector<std::string> notes;  // For the user, on the layers that are not read.
  Reservation charge;              // For its texts.
};

}  // namespace ballast
