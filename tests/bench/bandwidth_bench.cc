// Prints the GB/s at which that many threads can read memory: the best of several patterns.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "core/kernels/parallel.h"
#include "core/os/anonymous_buffer.h"

namespace {

constexpr int64_t kBytes = int64_t{2} << 30;
constexpr int64_t kLine = 64;

// One byte of each cache line brings all of it.
int64_t Read(const std::byte* from, int64_t bytes, int64_t streams, int64_t ahead) {
  int64_t sum = 0;
  const int64_t gap = bytes / streams / kLine * kLine - 17 * kLine;
  for (int64_t at = 0; at < gap; at += kLine) {
    for (int64_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(from + stream * gap + at + ahead);
      sum += static_cast<int64_t>(from[stream * gap + at]);
    }
  }
  return sum;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int threads = static_cast<int>(ballast::ParseInteger(argv[1]).value_or(1));
  ballast::SetComputeThreads(threads);
  const ballast::AnonymousBuffer memory(kBytes);
  madvise(memory.data(), kBytes, MADV_HUGEPAGE);
  std::memset(memory.data(), 1, kBytes);
  std::vector<int64_t> lines(threads);
  double best = 0;
  for (const int64_t streams : {1, 2, 4, 8}) {
    for (const int64_t ahead : {0, 512, 1024}) {
      const auto start = std::chrono::steady_clock::now();
      ballast::ParallelFor(threads, [&](int64_t part) {
        lines[part] = Read(memory.data() + part * (kBytes / threads), kBytes / threads, streams, ahead);
      });
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      best = std::max(best,
                      static_cast<double>(kLine * std::reduce(lines.begin(), lines.end())) / taken.count());
    }
  }
  std::cout << best / 1e9 << '\n';
}
