#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "core/memory/memory_manager.h"
#include "core/os/descriptor.h"
#include "core/os/file.h"

namespace ballast {

// What tuning keeps in the state folder, under the disk's quota: adapters/NAME, which is served, and in
// tuning/ the checkpoints and the data of running jobs. Only the scheduler's thread uses it.
class TuningFolder {
 public:
  // One job's right to the files of its output. Its data goes when this ends.
  class Claim {
   public:
    // Throws kFailedPrecondition if another job has it.
    Claim(TuningFolder& folder, const std::string& output);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    const Path lines, tokens, checkpoint, draft, adapter;

   private:
    TuningFolder& folder_;
    const std::string output_;
  };

  static Path AdaptersIn(const Path& state_folder) {
    return std::filesystem::absolute(state_folder / "adapters");
  }

  // Removes what an earlier run left unfinished.
  TuningFolder(const Path& state_folder, MemoryManager& memory);

  // Writes part of an output's data. An `offset` of 0 begins again, and any other is the size so far.
  void Upload(const std::string& output, int64_t offset, std::string_view bytes);
  // Takes room for `bytes` more, until they are written and counted. Throws kResourceExhausted.
  void Reserve(Reservation& room, int64_t bytes, std::string_view what);
  // Charges what is there now.
  void Recount();

 private:
  Path PathOf(const std::string& output, std::string_view extension) const;
  void RequireFree(const std::string& output) const;
  void RemoveLeftovers(std::filesystem::file_time_type before);

  const Path work_;
  const Path adapters_;
  MemoryManager& memory_;
  Reservation charge_;
  std::set<std::string> claimed_;
};

// Appends to a job's file that has `size` bytes. It flushes as the file grows, since the pages that the
// kernel has yet to write count against the cgroup's memory.
void AppendToWorkFile(const Descriptor& file, int64_t size, std::string_view bytes, const Path& path);

}  // namespace ballast
