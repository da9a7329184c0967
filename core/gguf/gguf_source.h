#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/formats/gguf_file.h"
#include "core/formats/model_source.h"
#include "core/formats/watched_files.h"
#include "core/nn/network.h"

namespace ballast {

class Translation;

// A GGUF file, single or split. Its parts are what its architecture's Translation makes of its metadata.
class GgufSource final : public ModelSource {
 public:
  // `path` is the only file, or a shard. Throws kFailedPrecondition.
  GgufSource(const Path& path, WatchedFiles& watched, MemoryManager& memory);
  ~GgufSource() override;

  const Path& location() const override { return file_.path(); }
  Path PathOf(std::string_view) const override { return file_.path(); }
  bool Has(std::string_view part) override;
  std::string DoubtAbout(std::string_view, Doubt) override { return ""; }
  JsonValue ReadJson(std::string_view part) override;
  std::string ReadText(std::string_view part, int64_t most) override;
  bool HasCheckpoint() override { return true; }
  // Under GGUF's own names.
  Checkpoint ReadCheckpoint() override;
  const GgufFile* gguf() const override { return &file_; }

  // The tensors under the names, and in the shapes, of the network that its config.json describes.
  Checkpoint PlaceWeights(const Network& network) const;

 private:
  const GgufFile file_;
  MemoryManager& memory_;
  Reservation charge_;
  std::unique_ptr<const Translation> translation_;
};

}  // namespace ballast
