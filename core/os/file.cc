#include "core/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/error.h"

namespace ballast {
namespace {

FileIdentity IdentityOf(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size,
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

[[noreturn]] void FailSystem(std::string_view verb, const Path& path) {
  const int error = errno;
  FailFile("cannot {} {}: {}", verb, path.native(), SystemMessage(error));
}

// safetensors saves with mode 0600, which shuts out a daemon that runs as a user of its own.
void RefuseIfPrivate(const Path& path) {
  const int error = errno;
  struct stat status{};
  if (error == EACCES && stat(path.c_str(), &status) == 0 && status.st_uid != geteuid()) {
    FailFile(
        "cannot open {}: {}. It belongs to user {} with mode {:04o}, and this process runs as user {}; have "
        "its "
        "owner run `chmod a+r` on it, or run as that user",
        path.native(), SystemMessage(error), status.st_uid, status.st_mode & 0777, geteuid());
  }
  errno = error;
}

}  // namespace

std::optional<FileIdentity> IdentifyFile(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return IdentityOf(status);
}

// O_NONBLOCK keeps a named pipe in a file's place from hanging the caller.
File::File(Path path) : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!fd_) RefuseIfPrivate(path_);
  if (!fd_ || fstat(fd(), &status) != 0) FailSystem("open", path_);
  if (!S_ISREG(status.st_mode)) FailFile("{} is not a regular file", path_.native());
  identity_ = IdentityOf(status);
}

void File::Read(int64_t offset, int64_t bytes, void* to) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd(), static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got == 0) FailChanged();
    if (got < 0 && errno != EINTR) FailSystem("read", path_);
    if (got > 0) done += got;
  }
}

std::string File::Read(int64_t offset, int64_t bytes) const {
  std::string content(bytes, '\0');
  Read(offset, bytes, content.data());
  return content;
}

Digest File::Checksum(int64_t offset, int64_t bytes) const {
  constexpr int64_t kPiece = 256 << 10;
  RunningDigest digest;
  std::string piece;
  for (int64_t done = 0; done < bytes; done += kPiece) {
    piece.resize(std::min(kPiece, bytes - done));
    Read(offset + done, std::ssize(piece), piece.data());
    digest.Add(piece);
  }
  return digest.Finish();
}

bool File::Changed() const {
  struct stat status{};
  return fstat(fd(), &status) != 0 || IdentityOf(status) != identity_;
}

void File::FailChanged() const {
  FailFile("{} changed or became unreadable while in use; try again once it is whole", path_.native());
}

void File::RefuseLfsPointer() const {
  constexpr std::string_view kMark = "version https://git-lfs";
  if (size() >= std::ssize(kMark) && Read(0, std::ssize(kMark)) == kMark) {
    FailFile("{} is a Git LFS pointer, not the file itself; run `git lfs pull` there, or use `ballast pull`",
             path_.native());
  }
}

std::optional<std::string> ReadSystemFile(const Path& path) {
  constexpr size_t kLongest = 1 << 20;
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd) return std::nullopt;
  std::string content;
  std::array<char, 4096> buffer;
  while (content.size() < kLongest) {
    const ssize_t got = read(fd.get(), buffer.data(), buffer.size());
    if (got == 0) return content;
    if (got < 0 && errno != EINTR) break;
    if (got > 0) content.append(buffer.data(), got);
  }
  return std::nullopt;
}

void WriteAll(int fd, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const ssize_t put = write(fd, bytes.data(), bytes.size());
    if (put < 0 && errno != EINTR) FailSystem("write", path);
    if (put > 0) bytes.remove_prefix(put);
  }
}

Descriptor LockFile(const Path& path, bool wait) {
  Descriptor fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
  if (!fd && IdentifyFile(path))
    fd = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));  // Its disk may be read-only.
  if (!fd) FailSystem("create", path);
  if (flock(fd.get(), LOCK_EX | (wait ? 0 : LOCK_NB)) == 0) return fd;
  if (errno != EWOULDBLOCK) FailSystem("lock", path);
  return {};
}

}  // namespace ballast
