#include "core/weights/read_queue.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "core/base/units.h"
#include "core/kernels/parallel.h"

namespace ballast {
namespace {

void ReadOnTeam(const ReadQueue::Read& read) {
  constexpr int64_t kLeastPart = 128 * kKiB;
  const int64_t lead = ScatteredFile::LeadOf(read.offset);
  const int64_t bytes = lead + read.bytes;
  const int64_t part =
      RoundUp(std::max(CeilDiv(bytes, ComputeThreads()), kLeastPart), ScatteredFile::kBlockBytes);
  std::vector<std::exception_ptr> failures(CeilDiv(bytes, part));
  ParallelFor(std::ssize(failures), [&](int64_t task) {
    try {
      read.file->Read(read.offset - lead + task * part, std::min(part, bytes - task * part),
                      read.room + task * part);
    } catch (...) {
      failures[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

ReadQueue::ReadQueue(PageCache page_cache) {
  if (page_cache == PageCache::kDrop) direct_.emplace();
}

void ReadQueue::Push(const Read& read) {
  entries_.push_back({read});
  StartMore();
}

void ReadQueue::StartMore() {
  for (; started_ < std::min<size_t>(entries_.size(), DirectReads::kMostInFlight); ++started_) {
    Entry& entry = entries_[started_];
    const auto& [file, offset, bytes, room] = entry.read;
    if (!direct_ || !file->direct()) {
      file->Announce(offset, bytes);
      continue;
    }
    const int64_t lead = ScatteredFile::LeadOf(offset);
    const std::span blocks(room, RoundUp(lead + bytes, ScatteredFile::kBlockBytes));
    entry.in_flight = direct_->Start(file->fd(), offset - lead, blocks, popped_ + started_);
  }
}

void ReadQueue::AwaitSome() {
  for (const DirectReads::Ended& ended : direct_.value().Await()) {
    Entry& entry = entries_[ended.tag - popped_];
    entry.in_flight = false;
    entry.done = ended.bytes >= ScatteredFile::LeadOf(entry.read.offset) + entry.read.bytes;
  }
}

void ReadQueue::Pop(Copier copier) {
  while (entries_.front().in_flight) AwaitSome();
  const Entry entry = entries_.front();
  entries_.pop_front();
  ++popped_;
  --started_;
  StartMore();
  if (entry.done) return;
  // A direct read that has failed is tried once more too, which finds the cause.
  if (copier == Copier::kTeam) {
    ReadOnTeam(entry.read);
  } else {
    entry.read.file->Read(entry.read.offset, entry.read.bytes, entry.read.room);
  }
}

void ReadQueue::Clear() {
  while (direct_ && direct_->in_flight() > 0) AwaitSome();
  entries_.clear();
  started_ = 0;
}

}  // namespace ballast
