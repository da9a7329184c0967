#include "client/hub/removal.h"

#include <algorithm>
#include <iterator>
#include <system_error>

#include "client/hub/hub_gguf.h"
#include "core/base/error.h"
#include "core/formats/gguf_folder.h"
#include "core/formats/hub_snapshot.h"
#include "core/formats/model_files.h"

namespace ballast {
namespace {

namespace fs = std::filesystem;

bool IsUnder(const Path& path, const Path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool IsRealFolder(const Path& path) { return fs::is_directory(fs::symlink_status(path)); }

// The path with the links among its folders followed, though it may be one itself.
Path RealPlace(const Path& path) {
  std::error_code unreadable;
  return fs::weakly_canonical(path.parent_path(), unreadable) / path.filename();
}

// Everything at any depth. It follows no link but `folder` itself.
std::vector<Path> EntriesUnder(const Path& folder, std::error_code& error) {
  std::vector<Path> entries;
  if (!fs::is_directory(folder, error)) {
    if (error == std::errc::no_such_file_or_directory) error.clear();
    return entries;
  }
  for (fs::recursive_directory_iterator entry(fs::canonical(folder), error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::vector<Path> EntriesUnder(const Path& folder) {
  std::error_code error;
  std::vector<Path> entries = EntriesUnder(folder, error);
  if (error) FailFile("cannot read {}: {}", folder.native(), error.message());
  return entries;
}

// Each place that a link leads through, to its end.
std::vector<Path> TargetsOf(Path link) {
  constexpr size_t kMostLinks = 40;  // As in the kernel.
  std::vector<Path> targets;
  for (std::error_code gone; targets.size() < kMostLinks && fs::is_symlink(link, gone);) {
    link = RealPlace(link.parent_path() / fs::read_symlink(link, gone));
    targets.push_back(link);
  }
  return targets;
}

bool IsSafetensors(const Path& file) { return file.extension() == ".safetensors"; }

// `pull` and huggingface_hub both hold one of these while they fetch a file.
void RefuseIfBeingFetched(const Path& locks, const std::string& repository) {
  for (const Path& lock : EntriesUnder(locks)) {
    if (fs::is_regular_file(fs::symlink_status(lock)) && !LockFile(lock, false))
      FailFile("{} is being downloaded; wait for that to end, or stop it", repository);
  }
}

}  // namespace

Removal::Removal(const Path& cache, const std::string& name)
    : name_(ParseHubName(name)),
      cache_(fs::weakly_canonical(fs::absolute(cache))),
      home_(cache_ / HubFolderName(name_.repository)) {
  if (fs::is_symlink(home_)) {
    FailFile("{} is a link, and nothing outside the cache is deleted; remove it and its target yourself",
             home_.native());
  }
  if (!IsRealFolder(home_)) {
    Fail(ErrorCode::kNotFound, "{} is not in {}; only downloads can be removed", Quoted(name_.repository),
         cache_.native());
  }
  RefuseIfBeingFetched(cache_ / ".locks" / home_.filename(), name_.repository);
  ChooseFiles();
  AddBlobs();
  KeepShared();
}

void Removal::ChooseFiles() {
  std::error_code absent;
  const std::vector<Path> snapshots(fs::directory_iterator(home_ / "snapshots", absent), {});
  const std::vector<GgufModel> ggufs = FindGgufs(snapshots);
  std::vector<Path> files = EntriesUnder(home_);
  std::erase_if(files, IsRealFolder);
  std::vector<Path> fetched;
  std::ranges::copy_if(files, std::back_inserter(fetched), [&](const Path& file) {
    return IsUnder(file, home_ / "snapshots") && file.filename() != kOptionsFile;
  });

  if (name_.tag.empty() && std::ranges::any_of(fetched, IsSafetensors)) {
    std::ranges::remove_copy_if(fetched, std::inserter(files_, files_.end()), IsGgufName);
  } else if (name_.tag.empty() && ggufs.size() <= 1) {
    files_.insert(fetched.begin(), fetched.end());
  } else {
    ChooseGgufFiles(snapshots, ggufs);
  }
  for (const Path& file : files_) {
    if (IsGgufName(file) || IsSafetensors(file)) weight_folders_.insert(file.parent_path());
  }
  // The last model takes the rest of the repository with it.
  if (std::ranges::all_of(fetched, [&](const Path& file) { return files_.contains(file); }))
    files_.insert(files.begin(), files.end());
}

void Removal::ChooseGgufFiles(const std::vector<Path>& snapshots, const std::vector<GgufModel>& ggufs) {
  const std::vector<GgufModel> matches = MatchGgufs(ggufs, name_.tag);
  if (ggufs.empty()) {
    Fail(ErrorCode::kNotFound, "the cache has no GGUF of {}; leave out {} to remove what it has",
         name_.repository, Quoted(":" + name_.tag));
  }
  if (name_.tag.empty() || matches.empty()) {
    Fail(ErrorCode::kNotFound, "say which to remove: write {} and one of the tags that are here: {}",
         Quoted(name_.repository + ":"), TagsOf(ggufs));
  }
  name_.tag = matches[0].tag;
  for (const Path& snapshot : snapshots) {
    for (const GgufModel& gguf : FindGgufs(snapshot)) {
      if (gguf.tag != name_.tag) continue;
      const Path place = RealPlace(gguf.file);
      if (!IsUnder(place, home_)) {
        FailFile("{} lies in {}, and nothing outside the cache is deleted", name_.Text(),
                 place.parent_path().native());
      }
      for (const Path& shard : GgufShards(place)) files_.insert(shard);
    }
  }
}

void Removal::AddBlobs() {
  for (const Path& file : std::set(files_)) {
    for (const Path& target : TargetsOf(file)) {
      const bool is_blob = IsUnder(target, home_ / "blobs") || IsUnder(target, cache_ / "blobs");
      if (!is_blob || target.filename() == ".." || IsRealFolder(target)) break;
      files_.insert(target);
    }
  }
}

void Removal::KeepShared() {
  std::set<Path> used;
  bool all_read = true;
  for (const fs::directory_entry& folder : fs::directory_iterator(cache_)) {
    std::error_code error;
    std::vector<Path> entries = EntriesUnder(folder, error);
    if (error) all_read = false;
    entries.push_back(folder);
    for (const Path& entry : entries) {
      if (!files_.contains(entry)) std::ranges::copy(TargetsOf(entry), std::inserter(used, used.end()));
    }
  }
  // A repository that cannot be read may use any blob of the whole cache.
  std::erase_if(
      files_, [&](const Path& file) { return used.contains(file) || (!all_read && !IsUnder(file, home_)); });
}

int64_t Removal::bytes() const {
  int64_t bytes = 0;
  for (const Path& file : files_) {
    if (!fs::is_symlink(file)) bytes += IdentifyFile(file).value_or(FileIdentity()).size;
  }
  return bytes;
}

int64_t Removal::Delete() {
  RefuseIfBeingFetched(cache_ / ".locks" / home_.filename(), name_.repository);
  // huggingface_hub takes the lock beside a blob of the whole cache before it links to that.
  std::vector<Descriptor> locks;
  for (const Path& file : files_) {
    const Path lock = file.native() + ".lock";
    if (!IsUnder(file, home_) && fs::is_regular_file(fs::symlink_status(lock)))
      locks.push_back(LockFile(lock, true));
  }
  KeepShared();

  const int64_t freed = bytes();
  // Blobs go before the snapshots' links, so that after a failure those still lead to what is left.
  for (const Path& file : files_) {
    std::error_code error;
    fs::remove(file, error);
    if (error) FailFile("cannot delete {}: {}", file.native(), error.message());
    if (!IsUnder(file, home_)) fs::remove(file.native() + ".refs", error);  // The list of its users.
  }

  // huggingface_hub takes a ref with no snapshot for damage, so empty folders stay while any file does.
  if (std::ranges::all_of(EntriesUnder(home_), IsRealFolder)) fs::remove_all(home_);
  return freed;
}

}  // namespace ballast
