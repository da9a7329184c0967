#include "core/formats/zip_archive.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/os/file_writers.h"

namespace ballast {
namespace {

constexpr std::string_view kLocalMark = "PK\3\4";
constexpr std::string_view kCentralMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kLocatorMark = "PK\6\7";
constexpr int64_t kLocalBytes = 30;
constexpr size_t kCentralBytes = 46;
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr int64_t kInExtraField = 0xffffffff;

// Little-endian. What lies past the end reads as zeros.
int64_t NumberAt(std::string_view bytes, size_t offset, size_t size) {
  uint64_t value = 0;
  if (offset < bytes.size()) std::memcpy(&value, &bytes[offset], std::min(size, bytes.size() - offset));
  return static_cast<int64_t>(std::min<uint64_t>(value, kSaturated));
}

ZipEntry ReadZipEntry(std::string_view record, std::string_view extra) {
  ZipEntry entry{.header_offset = NumberAt(record, 42, 4),
                 .bytes = NumberAt(record, 24, 4),
                 .checksum = static_cast<uint32_t>(NumberAt(record, 16, 4)),
                 .compressed = NumberAt(record, 10, 2) != 0};
  int64_t packed = NumberAt(record, 20, 4);
  // The extra field of type 1 has, in this order, the numbers that take more than 32 bits.
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + NumberAt(extra, at + 2, 2)) {
    if (NumberAt(extra, at, 2) != 1) continue;
    size_t next = at + 4;
    for (int64_t* number : {&entry.bytes, &packed, &entry.header_offset}) {
      if (*number == kInExtraField) *number = NumberAt(extra, std::exchange(next, next + 8), 8);
    }
  }
  return entry;
}

uint32_t ExtendCrc(uint32_t crc, std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t i = 0; i < table.size(); ++i) {
      table[i] = i;
      for (int bit = 0; bit < 8; ++bit) table[i] = table[i] >> 1 ^ (table[i] % 2 * 0xedb88320);
    }
    return table;
  }();
  crc = ~crc;
  for (const uint8_t byte : bytes) crc = kTable[(crc ^ byte) & 0xff] ^ crc >> 8;
  return ~crc;
}

}  // namespace

ZipArchive::ZipArchive(const Path& path, MemoryManager& memory)
    : charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, 128 * kKiB)),
      file_(std::make_shared<const File>(path)) {
  file_->RefuseLfsPointer();
  RefuseIfBeingWritten(*file_);
  const std::string directory = ReadDirectory();
  for (std::string_view rest = directory; !rest.empty();) {
    const size_t name_size = NumberAt(rest, 28, 2);
    const size_t extra_size = NumberAt(rest, 30, 2);
    const size_t size = kCentralBytes + name_size + extra_size + NumberAt(rest, 32, 2);
    if (!rest.starts_with(kCentralMark) || size > rest.size()) FailDamaged("its directory is malformed");
    const std::string_view name = rest.substr(kCentralBytes, name_size);
    entries_.emplace(name.substr(name.find('/') + 1),
                     ReadZipEntry(rest, rest.substr(kCentralBytes + name_size, extra_size)));
    rest.remove_prefix(size);
  }
}

void ZipArchive::FailDamaged(std::string_view problem) const {
  FailFile("{} is damaged: {}; save or copy it again", file_->path().native(), problem);
}

std::string ZipArchive::Read(int64_t offset, int64_t bytes) const {
  if (offset + bytes > file_->size()) FailDamaged("it points past its own end");
  return file_->Read(offset, bytes);
}

std::string ZipArchive::ReadDirectory() {
  if (file_->size() < kLocalBytes || Read(0, 4) != kLocalMark)
    FailFile("{} is not a ZIP archive, as torch.export.save and torch.jit.save write",
             file_->path().native());
  const int64_t tail_bytes = std::min(file_->size(), 65 * kKiB);  // A comment may follow the last record.
  const std::string tail = Read(file_->size() - tail_bytes, tail_bytes);
  const size_t end = tail.rfind(kEndMark, tail.size() - kEndBytes);
  if (end == std::string::npos) FailDamaged("it is truncated, and has no directory");
  int64_t bytes = NumberAt(tail, end + 12, 4);
  int64_t offset = NumberAt(tail, end + 16, 4);
  if (end >= kLocatorBytes && std::string_view(tail).substr(end - kLocatorBytes).starts_with(kLocatorMark)) {
    const std::string wide = Read(NumberAt(tail, end - kLocatorBytes + 8, 8), 56);
    bytes = NumberAt(wide, 40, 8);
    offset = NumberAt(wide, 48, 8);
  }
  charge_.Grow(4 * std::min(bytes, file_->size()));
  return Read(offset, bytes);
}

const ZipEntry& ZipArchive::Find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) FailDamaged(Format("entry {} is missing", Quoted(name)));
  return found->second;
}

int64_t ZipArchive::OffsetOf(std::string_view name) const {
  const ZipEntry& entry = Find(name);
  if (entry.compressed) {
    FailFile(
        "{}: entry {} is compressed, so it cannot be paged; save the model again, or pack it with `zip -0`",
        file_->path().native(), Quoted(name));
  }
  const std::string header = Read(entry.header_offset, kLocalBytes);
  const int64_t offset =
      entry.header_offset + kLocalBytes + NumberAt(header, 26, 2) + NumberAt(header, 28, 2);
  if (!header.starts_with(kLocalMark) || offset + entry.bytes > file_->size())
    FailDamaged(Format("entry {} is not where the directory says", Quoted(name)));
  return offset;
}

void ZipArchive::Verify(std::string_view name) const {
  constexpr int64_t kPieceBytes = 32 * kKiB;
  const ZipEntry& entry = Find(name);
  if (entry.checksum == 0) return;  // PyTorch can be told to write none.
  const int64_t offset = OffsetOf(name);
  uint32_t crc = 0;
  for (int64_t at = 0; at < entry.bytes; at += kPieceBytes)
    crc = ExtendCrc(crc, Read(offset + at, std::min(kPieceBytes, entry.bytes - at)));
  if (crc != entry.checksum) FailDamaged(Format("entry {} fails its checksum", Quoted(name)));
}

}  // namespace ballast
