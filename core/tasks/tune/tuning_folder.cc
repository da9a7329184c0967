#include "core/tasks/tune/tuning_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/formats/model_folder.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLines = ".jsonl";
constexpr std::string_view kCheckpoint = ".checkpoint";
// An upload that no job has taken is removed after this long.
constexpr auto kUploadLasts = std::chrono::hours(1);

std::string FolderNameOf(const std::string& output) {
  CheckModelName(output);
  return output.find('/') == std::string::npos ? output : HubFolderName(output);
}

int64_t BytesIn(const Path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code gone; entry->is_regular_file(gone))
      bytes += IdentifyFile(*entry).value_or(FileIdentity()).size;
  }
  return bytes;
}

}  // namespace

TuningFolder::Claim::Claim(TuningFolder& folder, const std::string& output)
    : lines(folder.PathOf(output, kLines)),
      tokens(folder.PathOf(output, ".tokens")),
      checkpoint(folder.PathOf(output, kCheckpoint)),
      draft(folder.PathOf(output, ".draft")),
      adapter(folder.adapters_ / FolderNameOf(output)),
      folder_(folder),
      output_(output) {
  folder.RequireFree(output);
  std::error_code reported_on_writing;
  fs::create_directories(folder.adapters_, reported_on_writing);
  folder.claimed_.insert(output);
}

TuningFolder::Claim::~Claim() {
  std::error_code ignored;
  for (const Path& path : {lines, tokens, draft}) fs::remove_all(path, ignored);
  folder_.claimed_.erase(output_);
  folder_.Recount();
}

TuningFolder::TuningFolder(const Path& state_folder, MemoryManager& memory)
    : work_(fs::absolute(state_folder / "tuning")),
      adapters_(AdaptersIn(state_folder)),
      memory_(memory),
      charge_(memory.Reserve(Purpose::kOptimizer, Lifetime::kStanding, 0, kDisk)) {
  RemoveLeftovers(fs::file_time_type::max());
}

Path TuningFolder::PathOf(const std::string& output, std::string_view extension) const {
  return work_ / FolderNameOf(output).append(extension);
}

void TuningFolder::RequireFree(const std::string& output) const {
  if (claimed_.contains(output))
    FailFile("another job is tuning {}; wait for it, or choose another output", Quoted(output));
}

void TuningFolder::RemoveLeftovers(fs::file_time_type before) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(work_, ignored)) {
    const bool claimed = std::ranges::any_of(claimed_, [&](const std::string& output) {
      return entry.path().native().starts_with(PathOf(output, ".").native());
    });
    if (!claimed && entry.path().extension() != kCheckpoint && entry.last_write_time(ignored) < before)
      fs::remove_all(entry, ignored);
  }
  Recount();
}

void TuningFolder::Recount() {
  int64_t change = BytesIn(work_) + BytesIn(adapters_) - charge_.bytes();
  if (upload_ != nullptr) {
    change += std::ssize(upload_->bytes_);
    upload_->counted_twice_ = true;
  }
  try {
    change < 0 ? charge_.Shrink(-change) : charge_.Grow(change);
  } catch (const Error& error) {
    Log(LogLevel::kWarning, "the adapters in {} are past the quota: {}", adapters_.native(), error.what());
  }
}

void TuningFolder::Reserve(Reservation& room, int64_t bytes, std::string_view what) {
  try {
    if (room.bytes() == 0) room = memory_.Reserve(Purpose::kOptimizer, Lifetime::kStanding, 0, kDisk);
    room.Grow(bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoRoom) throw;
    const DeviceMemory disk = memory_.Snapshot(kDisk);
    memory_.Refuse(false, what, bytes, disk.budget.bytes - disk.committed_for(Lifetime::kStanding),
                   Format("delete adapters from {}, or ", adapters_.native()), kDisk);
  }
}

TuningFolder::Upload::Upload(TuningFolder& folder, const std::string& output, int64_t offset,
                             std::string bytes)
    : folder_(folder),
      output_(output),
      path_(folder.PathOf(output, kLines)),
      offset_(offset),
      bytes_(std::move(bytes)) {
  folder.RequireFree(output);
  std::error_code ignored;
  if (offset == 0) {
    fs::create_directories(folder.work_, ignored);
    fs::remove(path_, ignored);
    folder.RemoveLeftovers(fs::file_time_type::clock::now() - kUploadLasts);
  }
  if (const int64_t size = IdentifyFile(path_).value_or(FileIdentity()).size; offset != size)
    FailArgument("the offset is {}, but {} bytes have been uploaded for {}", offset, size, Quoted(output));
  try {
    folder.Reserve(folder.charge_, std::ssize(bytes_), "the training data");
  } catch (const Error&) {
    fs::remove(path_, ignored);
    folder.Recount();
    throw;
  }
  folder.upload_ = this;
}

TuningFolder::Upload::~Upload() {
  folder_.upload_ = nullptr;
  std::error_code ignored;
  if (!written_) fs::remove(path_, ignored);
  if (!written_ || counted_twice_) folder_.Recount();
}

void TuningFolder::Upload::Write() {
  const Descriptor fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!fd) FailFile("cannot write {}: {}", path_.native(), SystemMessage(errno));
  AppendToWorkFile(fd, offset_, bytes_, path_);
  written_ = true;
}

void AppendToWorkFile(const Descriptor& file, int64_t size, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kMostUnflushedBytes - size % kMostUnflushedBytes);
    WriteAll(file.get(), piece, path);
    bytes.remove_prefix(piece.size());
    size += std::ssize(piece);
    if (size % kMostUnflushedBytes == 0 && fdatasync(file.get()) != 0)
      FailFile("cannot write {}: {}", path.native(), SystemMessage(errno));
  }
}

}  // namespace ballast
