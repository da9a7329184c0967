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
// tuning/ the checkpoints and the data of running jobs. Only the scheduler's thread uses it, apart from the
// two methods that say otherwise.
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

  // Part of an output's data, on its way to its file. There is one at a time.
  class Upload {
   public:
    // Takes room for it. An `offset` of 0 begins again, and any other is the size so far.
    Upload(TuningFolder& folder, const std::string& output, int64_t offset, std::string bytes);
    Upload(const Upload&) = delete;
    Upload& operator=(const Upload&) = delete;
    // Unless it has been written, all the output's data goes.
    ~Upload();

    // For any thread.
    void Write();

   private:
    friend class TuningFolder;

    TuningFolder& folder_;
    const std::string output_;
    const Path path_;
    const int64_t offset_;
    const std::string bytes_;
    bool written_ = false;
    bool counted_twice_ = false;  // The folder has been counted while a part of it may have been there.
  };

  static Path AdaptersIn(const Path& state_folder) {
    return std::filesystem::absolute(state_folder / "adapters");
  }

  // Removes what an earlier run left unfinished.
  TuningFolder(const Path& state_folder, MemoryManager& memory);

  bool IsUploading(const std::string& output) const {
    return upload_ != nullptr && upload_->output_ == output;
  }
  // Takes room for `bytes` more, until they are written and counted. Throws kResourceExhausted. For any
  // thread.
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
  Upload* upload_ = nullptr;
};

// Appends to a job's file that has `size` bytes. It flushes as the file grows, since the pages that the
// kernel has yet to write count against the cgroup's memory.
void AppendToWorkFile(const Descriptor& file, int64_t size, std::string_view bytes, const Path& path);

}  // namespace ballast
