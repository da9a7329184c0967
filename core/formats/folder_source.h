#pragma once

#include <utility>

#include "core/formats/model_source.h"
#include "core/formats/watched_files.h"

namespace ballast {

// A folder as transformers saves it, which may be a snapshot in a Hugging Face cache.
class FolderSource final : public ModelSource {
 public:
  FolderSource(Path folder, WatchedFiles& watched, MemoryManager& memory)
      : folder_(std::move(folder)), watched_(watched), memory_(memory) {}

  const Path& location() const override { return folder_; }
  Path PathOf(std::string_view part) const override { return folder_ / part; }
  bool Has(std::string_view part) override { return watched_.Watch(PathOf(part)); }
  std::string DoubtAbout(std::string_view part, Doubt doubt) override;
  JsonValue ReadJson(std::string_view part) override;
  std::string ReadText(std::string_view part, int64_t most) override;
  bool HasCheckpoint() override;
  Checkpoint ReadCheckpoint() override { return Checkpoint::Open(folder_, memory_); }

 private:
  const Path folder_;
  WatchedFiles& watched_;
  MemoryManager& memory_;
};

}  // namespace ballast
