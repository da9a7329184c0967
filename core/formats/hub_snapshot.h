#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/file.h"

namespace ballast {

// The name of a repository's folder in a Hugging Face cache, models--org--name, and the reverse.
std::string HubFolderName(std::string_view repository);
std::optional<std::string> HubRepositoryName(std::string_view folder);

// One commit of a repository in a Hugging Face cache. Each tool fetches only the files that it reads, so one
// that the snapshot lacks may well be in the repository.
class HubSnapshot {
 public:
  // What the cache says of a file that the snapshot lacks.
  enum class Lack : uint8_t {
    kAbsent,      // The repository has none.
    kNotFetched,  // The repository has it.
    kUnknown,
  };

  // Nothing unless the path has the form models--org--name/snapshots/commit. It need not exist.
  static std::optional<HubSnapshot> At(const Path& folder);
  // The folders of a repository's snapshots, in order of preference: that of main, and then the newest. If
  // main was fetched, those of other branches, tags and pull requests are left out.
  static std::vector<Path> Candidates(const Path& repository);

  std::string repository() const { return HubRepositoryName(home_.filename().native()).value_or(""); }
  const std::string& commit() const { return commit_; }
  // Whether a branch, a tag, or a commit or its start, means this snapshot.
  bool IsRevision(std::string_view revision) const;

  // `file` is relative to the snapshot.
  Lack Explain(const Path& file) const;
  // The two places that Explain() reads.
  Path MarkerOf(const Path& file) const { return home_ / ".no_exist" / commit_ / file; }
  Path listing() const { return home_ / "trees" / (commit_ + ".json"); }

 private:
  Path home_;
  std::string commit_;
};

}  // namespace ballast
