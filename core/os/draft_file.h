#pragma once

#include <string_view>

#include "core/os/file.h"

namespace ballast {

// A file that takes its name only once it is whole and on disk. Until then it is beside that place, with
// kSuffix; if it ends uncommitted it is deleted. Failures throw kFailedPrecondition.
class DraftFile {
 public:
  static constexpr std::string_view kSuffix = ".new";

  explicit DraftFile(Path path, mode_t mode = 0644);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  void Append(std::string_view bytes);
  void Overwrite(int64_t offset, std::string_view bytes);
  // Writes out what it has, and takes that out of the kernel's cache, where a cgroup would be charged for it.
  void Flush();
  void Commit();

 private:
  const Path path_;
  const Path draft_;
  Descriptor fd_;
  bool committed_ = false;
};

// After a crash at any moment, `path` holds its old content or all of `content`.
void WriteFileAtomically(const Path& path, std::string_view content, mode_t mode = 0644);

// The same for a folder of files that are on disk. What `to` held is deleted.
void ReplaceFolder(const Path& from, const Path& to);

}  // namespace ballast
