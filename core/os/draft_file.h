#pragma once

#include <string_view>

#include "core/os/file.h"

namespace ballast {

// What has been written and is not yet on disk is memory that the kernel cannot take back, and a cgroup is
// charged for it. So a writer waits for the disk after this much.
inline constexpr int64_t kMostUnflushedBytes = 8 << 20;

// A file that takes its name only once it is whole and on disk. Until then it is beside that place, with
// kSuffix; if it ends uncommitted it is deleted. Failures throw kFailedPrecondition.
class DraftFile {
 public:
  static constexpr std::string_view kSuffix = ".new";

  // The daemon's state is its user's alone. Other files are as the umask allows.
  static constexpr mode_t kPrivate = 0600;
  static constexpr mode_t kShared = 0666;

  explicit DraftFile(Path path, mode_t mode = kPrivate);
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
  int64_t unflushed_ = 0;
  bool committed_ = false;
};

// After a crash at any moment, `path` holds its old content or all of `content`.
void WriteFileAtomically(const Path& path, std::string_view content, mode_t mode = DraftFile::kPrivate);

// The same for a folder of files that are on disk. What `to` held is deleted.
void ReplaceFolder(const Path& from, const Path& to);

}  // namespace ballast
