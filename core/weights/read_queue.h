#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "core/os/direct_reads.h"
#include "core/os/scattered_file.h"

namespace ballast {

// Keeps a disk busy with several reads while their thread computes. It has no threads of its own: with every
// core computing, they would wait longer for their turn than the disk takes. So the kernel runs direct reads,
// and brings the others into its cache, from where they are copied when they are awaited. One thread uses it
// at a time.
class ReadQueue {
 public:
  // As ScatteredFile::Read() takes it.
  struct Read {
    const ScatteredFile* file = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
    std::byte* room = nullptr;
  };

  // Who copies out of the kernel's cache. Only the thread that computes has a team.
  enum class Copier : uint8_t { kThisThread, kTeam };

  explicit ReadQueue(PageCache page_cache);

  void Push(const Read& read);
  // Finishes the oldest, or throws kFailedPrecondition.
  void Pop(Copier copier);
  // Drops them all. Nothing is written to their rooms after that.
  void Clear();

 private:
  struct Entry {
    Read read;
    bool in_flight = false;
    bool done = false;
  };

  void StartMore();
  void AwaitSome();

  std::optional<DirectReads> direct_;
  std::deque<Entry> entries_;
  uint64_t popped_ = 0;  // An entry's tag is its place, counted from the first ever.
  size_t started_ = 0;
};

}  // namespace ballast
