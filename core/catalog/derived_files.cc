#include "core/catalog/derived_files.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/catalog/derived_names.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

constexpr std::string_view kExtension = ".weights";
constexpr int64_t kDerivedFormatVersion = 1;
constexpr int64_t kLongConversionBytes = 64 * kMiB;  // One that is larger logs its progress.

struct Header {
  bool operator==(const Header&) const = default;

  std::array<char, 16> magic = {"ballast-derived"};
  int64_t version = kDerivedFormatVersion;
  int64_t file_bytes = 0;
  Digest layout;
  Digest content;  // Of all that follows.
};
static_assert(sizeof(Header) == Conversion::kHeaderBytes);

// The first half stands for the folder and the options, and the second for the folder's content.
std::string FileNameOf(const ModelDescription& model, const Conversion& conversion) {
  const std::string place =
      DerivedNamePrefix(model.files[0]->path().parent_path(), model.matrix_dtype(), model.options.quantize);
  Digest content = conversion.layout().WithNumbers(kDerivedFormatVersion);
  for (const auto& file : model.files)
    content = content.WithNumbers(file->identity().inode, file->size(), file->identity().modified_ns);
  return Format("{}-{}{}", place, content.Hex(), kExtension);
}

bool IsWhole(const File& file, const Conversion& conversion) {
  if (file.size() != conversion.file_bytes()) return false;
  Header header;
  file.Read(0, sizeof(header), &header);
  return header == Header{.file_bytes = file.size(),
                          .layout = conversion.layout(),
                          .content = file.Checksum(sizeof(header), file.size() - sizeof(header))};
}

}  // namespace

DerivedFiles::DerivedFiles(Path folder, MemoryManager& memory) : folder_(std::move(folder)), memory_(memory) {
  std::error_code absent;
  for (const auto& found : std::filesystem::directory_iterator(folder_, absent)) {
    const std::optional<FileIdentity> file = IdentifyFile(found);
    if (found.path().extension() == DraftFile::kSuffix) std::filesystem::remove(found);
    if (!file || found.path().extension() != kExtension) continue;
    const Use entry = entries_[found.path().filename()] = std::make_shared<Entry>();
    entry->last_use = file->modified_ns;
    entry->charge = memory_.Reserve(Purpose::kWeights, Lifetime::kModel, file->size, kDisk);
    uses_ = std::max(uses_, entry->last_use);
  }
}

DerivedFiles::Entries::iterator DerivedFiles::Remove(Entries::iterator entry) {
  std::error_code ignored;
  std::filesystem::remove(folder_ / entry->first, ignored);
  return entries_.erase(entry);
}

DerivedFiles::Use DerivedFiles::Take(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const std::string_view place = std::string_view(name).substr(0, name.find('-'));
  for (auto other = entries_.lower_bound(place); other != entries_.end() && other->first.starts_with(place);)
    other = other->first != name && other->second.use_count() == 1 ? Remove(other) : std::next(other);
  Use& entry = entries_[name];
  if (!entry) entry = std::make_shared<Entry>();
  entry->last_use = ++uses_;
  return entry;
}

DerivedFiles::Use DerivedFiles::Provide(const std::string& model, ModelDescription& description) {
  if (!description.as_network().conversion) return nullptr;
  const Conversion& conversion = *description.as_network().conversion;
  const Path path = folder_ / FileNameOf(description, conversion);
  const Use entry = Take(path.filename());
  const std::scoped_lock lock(entry->mutex);
  if (const std::optional<FileIdentity> found = IdentifyFile(path); !found || found != entry->checked) {
    const Reservation working =
        memory_.Reserve(Purpose::kStaging, Lifetime::kModel, conversion.working_bytes());
    if (!found || !IsWhole(File(path), conversion)) {
      if (found) Log(LogLevel::kWarning, "{} is damaged, and is being written again", path.native());
      std::filesystem::remove(path);
      try {
        ReserveDisk(model, conversion.file_bytes(), *entry);
        Write(model, description, conversion, path);
      } catch (...) {
        SetProgress(model, std::nullopt);
        entry->charge = {};
        throw;
      }
    }
    entry->checked = IdentifyFile(path);
  }
  description.AttachDerived(std::make_shared<const File>(path));
  return entry;
}

void DerivedFiles::ReserveDisk(const std::string& model, int64_t bytes, Entry& entry) {
  entry.charge = {};
  const DeviceMemory disk = memory_.Snapshot(kDisk);
  if (const int64_t room = disk.budget.bytes - disk.committed_for(Lifetime::kStanding); bytes > room)
    memory_.Refuse(false, Format("converting the weights of {}", Quoted(model)), bytes, room, "", kDisk);
  entry.charge = memory_.Reserve(Purpose::kWeights, Lifetime::kModel, bytes, kDisk);
}

void DerivedFiles::Write(const std::string& model, const ModelDescription& description,
                         const Conversion& conversion, const Path& path) {
  const int64_t total = conversion.file_bytes();
  Log(LogLevel::kInfo, "converting {} to {} of {} weights", Quoted(model), FormatBytes(total),
      description.dtype_name);
  std::filesystem::create_directories(folder_);
  DraftFile file(path);
  Header header{.file_bytes = total, .layout = conversion.layout()};
  const std::string_view header_bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  file.Append(header_bytes);
  RunningDigest content;
  int64_t written = 0;
  conversion.Write([&](std::string_view bytes) {
    if (stopping_) throw StoppingError();
    file.Append(bytes);
    content.Add(bytes);
    const int64_t before = std::exchange(written, written + std::ssize(bytes));
    SetProgress(model, static_cast<double>(written) / static_cast<double>(total));
    if (total > kLongConversionBytes && written * 10 / total > before * 10 / total)
      Log(LogLevel::kInfo, "converting {}: {}%", Quoted(model), written * 100 / total);
  });
  for (const auto& source : description.files) {
    if (source->Changed()) source->FailChanged();
  }
  header.content = content.Finish();
  file.Overwrite(0, header_bytes);
  file.Flush();  // Read back from the disk, it has large pages.
  file.Commit();
  SetProgress(model, std::nullopt);
}

void DerivedFiles::SetProgress(const std::string& model, std::optional<double> share) {
  const std::scoped_lock lock(mutex_);
  progress_.erase(model);
  if (share) progress_[model] = *share;
}

std::optional<double> DerivedFiles::ProgressOf(std::string_view model) const {
  const std::scoped_lock lock(mutex_);
  const auto found = progress_.find(model);
  return found == progress_.end() ? std::nullopt : std::optional(found->second);
}

int64_t DerivedFiles::Reclaimable(DeviceId /*device*/) const {
  const std::scoped_lock lock(mutex_);
  int64_t bytes = 0;
  for (const auto& [name, entry] : entries_) {
    if (entry.use_count() > 1) continue;
    const std::scoped_lock unused(entry->mutex);
    bytes += entry->charge.bytes();
  }
  return bytes;
}

bool DerivedFiles::Reclaim(int64_t /*bytes*/, DeviceId /*device*/) {
  const std::scoped_lock lock(mutex_);
  const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) {
    return std::pair(entry.second.use_count() > 1, entry.second->last_use);
  });
  if (oldest == entries_.end() || oldest->second.use_count() > 1) return false;
  Log(LogLevel::kInfo, "removing {}: its room on disk is wanted", (folder_ / oldest->first).native());
  Remove(oldest);
  return true;
}

}  // namespace ballast
