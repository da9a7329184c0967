#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "core/formats/gguf_names.h"
#include "core/os/file.h"

namespace ballast {

// What deleting one model takes out of a Hugging Face cache. A name with a tag means that quantization. One
// without means the repository, or all of it but its GGUF files if it has both those and safetensors.
//
// A snapshot's file is a link to a blob of its repository, which may be a link to one of the whole cache. A
// blob stays while any other link in the cache leads to it, and a link that leads elsewhere is not followed.
class Removal {
 public:
  // Deletes nothing. Throws kNotFound, or kFailedPrecondition if the model is being downloaded or its folder
  // lies outside the cache.
  Removal(const Path& cache, const std::string& name);

  // With the tag as the cache spells it.
  const TaggedName& name() const { return name_; }
  // What is freed.
  int64_t bytes() const;
  // Where its weights are read from.
  const std::set<Path>& weight_folders() const { return weight_folders_; }

  // Returns the bytes that it has freed. What another model has come to share meanwhile stays.
  int64_t Delete();

 private:
  void ChooseFiles();
  void ChooseGgufFiles(const std::vector<Path>& snapshots, const std::vector<GgufModel>& ggufs);
  void AddBlobs();
  void KeepShared();

  TaggedName name_;
  Path cache_;
  Path home_;             // The repository's folder.
  std::set<Path> files_;  // Files and links, with no link among their folders.
  std::set<Path> weight_folders_;
};

}  // namespace ballast
