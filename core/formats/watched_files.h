#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/digest.h"
#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// Each file that a model was read from or looked for, as it was then.
class WatchedFiles {
 public:
  explicit WatchedFiles(MemoryManager& memory)
      : charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 0)) {}

  // Notes a file as it is now, before it is read, unless it is noted already. Returns whether it was there.
  bool Watch(const Path& path);
  // Notes a file as it was when it was opened.
  void Add(const File& file) { entries_.push_back({file.path(), file.identity()}); }
  void Add(const WatchedFiles& others);

  // True once any of them has appeared, gone or changed.
  bool Changed() const;
  // Of those that are there, but for the model's options. It is the same whenever the files are.
  Digest Fingerprint() const;

  int64_t bytes() const { return charge_.bytes(); }

 private:
  struct Entry {
    Path path;
    std::optional<FileIdentity> identity;
  };

  Reservation charge_;
  std::vector<Entry> entries_;
};

}  // namespace ballast
