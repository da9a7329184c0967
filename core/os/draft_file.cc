#include "core/os/draft_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "core/base/error.h"

namespace ballast {
namespace {

void Check(bool succeeded, const Path& path) {
  const int error = errno;
  if (!succeeded) FailFile("cannot write {}: {}", path.native(), SystemMessage(error));
}

void SyncFolderOf(const Path& path) {
  const Descriptor folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

}  // namespace

DraftFile::DraftFile(Path path, mode_t mode)
    : path_(std::move(path)),
      draft_(path_.native() + std::string(kSuffix)),
      fd_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode)) {
  Check(static_cast<bool>(fd_), path_);
}

DraftFile::~DraftFile() {
  if (!committed_) unlink(draft_.c_str());
}

void DraftFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kMostUnflushedBytes - unflushed_);
    WriteAll(fd_.get(), part, path_);
    bytes.remove_prefix(part.size());
    unflushed_ += std::ssize(part);
    if (unflushed_ == kMostUnflushedBytes) Flush();
  }
}

void DraftFile::Overwrite(int64_t offset, std::string_view bytes) {
  Check(pwrite(fd_.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes), path_);
}

void DraftFile::Flush() {
  Check(fdatasync(fd_.get()) == 0, path_);
  posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_DONTNEED);
  unflushed_ = 0;
}

void DraftFile::Commit() {
  Check(fsync(fd_.get()) == 0 && rename(draft_.c_str(), path_.c_str()) == 0, path_);
  committed_ = true;
  SyncFolderOf(path_);
}

void WriteFileAtomically(const Path& path, std::string_view content, mode_t mode) {
  DraftFile file(path, mode);
  file.Append(content);
  file.Commit();
}

void ReplaceFolder(const Path& from, const Path& to) {
  Check(renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), IdentifyFile(to) ? RENAME_EXCHANGE : 0) == 0,
        to);
  SyncFolderOf(to);
  std::error_code ignored;
  std::filesystem::remove_all(from, ignored);
}

}  // namespace ballast
