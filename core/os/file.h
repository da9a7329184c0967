#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/digest.h"
#include "core/os/descriptor.h"

namespace ballast {

using Path = std::filesystem::path;

// Tells one version of a file's content from another without reading it.
struct FileIdentity {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;

  auto operator<=>(const FileIdentity&) const = default;
};

// Nothing if `path`, with links followed, is not there.
std::optional<FileIdentity> IdentifyFile(const Path& path);

// A regular file, open for reading. Failures throw kFailedPrecondition and name it. Thread-safe.
class File {
 public:
  explicit File(Path path);

  const Path& path() const { return path_; }
  int fd() const { return fd_.get(); }
  const FileIdentity& identity() const { return identity_; }
  int64_t size() const { return identity_.size; }

  // Reads exactly `bytes`.
  void Read(int64_t offset, int64_t bytes, void* to) const;
  std::string Read(int64_t offset, int64_t bytes) const;
  Digest Checksum(int64_t offset, int64_t bytes) const;

  // True once it has been written to. Renaming or deleting it is no change: the content lives on.
  bool Changed() const;
  [[noreturn]] void FailChanged() const;

  // Throws, saying how to get the real file, if this one is a Git LFS pointer.
  void RefuseLfsPointer() const;

 private:
  Path path_;
  Descriptor fd_;
  FileIdentity identity_;
};

// A small file whose size is not known beforehand, as in /proc. Nothing if it cannot be read.
std::optional<std::string> ReadSystemFile(const Path& path);

void WriteAll(int fd, std::string_view bytes, const Path& path);

// Takes an advisory lock that lasts as long as the descriptor. Empty if another process has it, unless
// told to `wait`.
Descriptor LockFile(const Path& path, bool wait);

}  // namespace ballast
