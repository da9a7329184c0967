#include "core/os/direct_reads.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace ballast {

// If the system has no context to give, each Start() fails.
DirectReads::DirectReads() { syscall(SYS_io_setup, kMostInFlight, &context_); }

DirectReads::~DirectReads() { syscall(SYS_io_destroy, context_); }

bool DirectReads::Start(int fd, int64_t offset, std::span<std::byte> to, uint64_t tag) {
  iocb request{};
  request.aio_data = tag;
  request.aio_lio_opcode = IOCB_CMD_PREAD;
  request.aio_fildes = fd;
  request.aio_buf = reinterpret_cast<uint64_t>(to.data());
  request.aio_nbytes = to.size();
  request.aio_offset = offset;
  std::array requests = {&request};
  if (syscall(SYS_io_submit, context_, requests.size(), requests.data()) != 1) return false;
  ++in_flight_;
  return true;
}

std::vector<DirectReads::Ended> DirectReads::Await() {
  std::array<io_event, kMostInFlight> events{};
  int64_t count = 0;
  // With a context that has reads in flight, only a signal makes it fail.
  while (count <= 0) count = syscall(SYS_io_getevents, context_, 1L, events.size(), events.data(), nullptr);
  in_flight_ -= count;
  std::vector<Ended> ended;
  for (const io_event& event : std::span(events).first(count)) ended.push_back({event.data, event.res});
  return ended;
}

}  // namespace ballast
