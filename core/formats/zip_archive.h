#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

struct ZipEntry {
  int64_t header_offset = 0;
  int64_t bytes = 0;  // Unpacked.
  uint32_t checksum = 0;
  bool compressed = false;
};

// The directory of a ZIP file as PyTorch writes it, with every entry in one folder. Failures throw
// kFailedPrecondition, and name the file.
class ZipArchive {
 public:
  using Entries = std::map<std::string, ZipEntry, std::less<>>;

  ZipArchive(const Path& path, MemoryManager& memory);

  const std::shared_ptr<const File>& file() const { return file_; }
  // Their names leave out the folder.
  const Entries& entries() const { return entries_; }
  const ZipEntry& Find(std::string_view name) const;
  // Where the content of an entry that is not compressed lies in the file.
  int64_t OffsetOf(std::string_view name) const;
  // Reads all of it, and compares its CRC.
  void Verify(std::string_view name) const;

 private:
  [[noreturn]] void FailDamaged(std::string_view problem) const;
  std::string Read(int64_t offset, int64_t bytes) const;
  std::string ReadDirectory();

  Reservation charge_;
  std::shared_ptr<const File> file_;
  Entries entries_;
};

}  // namespace ballast
