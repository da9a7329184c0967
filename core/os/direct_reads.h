#pragma once

#include <linux/aio_abi.h>

#include <cstdint>
#include <span>
#include <vector>

namespace ballast {

// Reads that the kernel carries out while their thread goes on. It does that only for files that are open for
// direct reads. One thread uses it at a time.
class DirectReads {
 public:
  static constexpr int64_t kMostInFlight = 32;

  struct Ended {
    uint64_t tag = 0;
    int64_t bytes = 0;  // Negative if it failed.
  };

  DirectReads();
  DirectReads(const DirectReads&) = delete;
  DirectReads& operator=(const DirectReads&) = delete;
  ~DirectReads();

  int64_t in_flight() const { return in_flight_; }
  // False if the kernel does not take it, so that the caller must read it itself.
  bool Start(int fd, int64_t offset, std::span<std::byte> to, uint64_t tag);
  // Waits for at least one of those in flight.
  std::vector<Ended> Await();

 private:
  aio_context_t context_ = 0;
  int64_t in_flight_ = 0;
};

}  // namespace ballast
