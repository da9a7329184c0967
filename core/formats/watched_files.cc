#include "core/formats/watched_files.h"

#include <algorithm>

#include "core/formats/model_files.h"

namespace ballast {

bool WatchedFiles::Watch(const Path& path) {
  constexpr int64_t kBytesPerFile = 768;  // A path takes an allocation for each of its parts.
  const auto noted = std::ranges::find(entries_, path, &Entry::path);
  if (noted != entries_.end()) return noted->identity.has_value();
  charge_.Grow(kBytesPerFile);
  entries_.push_back({path, IdentifyFile(path)});
  return entries_.back().identity.has_value();
}

void WatchedFiles::Add(const WatchedFiles& others) {
  entries_.insert(entries_.end(), others.entries_.begin(), others.entries_.end());
}

bool WatchedFiles::Changed() const {
  return std::ranges::any_of(entries_,
                             [](const Entry& entry) { return IdentifyFile(entry.path) != entry.identity; });
}

Digest WatchedFiles::Fingerprint() const {
  Digest digest;
  for (const auto& [path, file] : entries_) {
    if (file && path.filename() != kOptionsFile)
      digest = digest.WithNumbers(file->device, file->inode, file->size, file->modified_ns);
  }
  return digest;
}

}  // namespace ballast
