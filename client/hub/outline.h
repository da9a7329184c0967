#pragma once

#include <functional>
#include <string>

#include "client/hub/hub.h"
#include "core/formats/gguf_names.h"

namespace ballast {

// A hub model as a temporary folder with its configuration and, for its weights, sparse files that have only
// their headers.
class Outline {
 public:
  // For safetensors, `on_configuration` gets the folder before any file of weights is asked for.
  Outline(const Hub& hub, const TaggedName& name, const Revision& revision,
          std::function<void(const Path&)> on_configuration = nullptr);

  // Calls `read` with the model's path. What that throws is made to name the repository, not this folder.
  void Read(const std::function<void(const Path&)>& read) const;

 private:
  struct TemporaryFolder {
    TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    Path path;
  };

  void Add(const Hub& hub, const std::string& commit, const std::string& name) const;

  std::string repository_;
  TemporaryFolder folder_;
  Path model_;
};

}  // namespace ballast
