// swapcontext() makes a system call, so it only starts each fiber, and _longjmp() switches between them. A
// fortified one would refuse to go to another stack.
#undef _FORTIFY_SOURCE

#include "tests/support/host_threads.h"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

namespace ballast {
namespace {

using FiberStack = std::array<std::byte, 48 << 10>;

[[noreturn]] void Die(const char* fault) {
  std::fputs(fault, stderr);
  std::abort();
}

struct Fiber {
  std::unique_ptr<FiberStack> stack = std::make_unique_for_overwrite<FiberStack>();  // Most is never touched.
  std::jmp_buf place{};
};

struct Warp {
  std::array<std::array<float, gpu::kWarpThreads>, 2> values;  // Shuffles take turns at these.
  int turn = 0;
  int waiting = 0;
};

class Block {
 public:
  static Block& OfThisThread() {
    thread_local Block block;
    return block;
  }

  void Run(int threads, const std::function<void()>& body, std::minstd_rand& dice, const BarrierRule& holds) {
    while (std::ssize(fibers_) < threads) AddFiber();
    threads_ = unfinished_ = threads;
    at_barrier_ = 0;
    unpublished = threads;
    body_ = &body;
    dice_ = &dice;
    holds_ = &holds;
    warps_.assign(threads / gpu::kWarpThreads, {});
    Wake(0, threads);
    Switch(caller_);
    if (unfinished_ > 0) Die("a kernel's threads wait for others that never come\n");
  }

  void Barrier(const std::source_location& site) {
    if (*holds_ && !(*holds_)(site)) return;
    if (++at_barrier_ == threads_) {
      at_barrier_ = 0;
      Wake(0, threads_);
    }
    Switch(fibers_[current].place);
  }

  float Shuffle(float value, int lanes) {
    const int lane = current % gpu::kWarpThreads;
    Warp& warp = warps_[current / gpu::kWarpThreads];
    auto& values = warp.values[warp.turn];
    values[lane] = value;
    if (++warp.waiting == gpu::kWarpThreads) {
      warp.waiting = 0;
      warp.turn ^= 1;
      Wake(current - lane, gpu::kWarpThreads);
    }
    Switch(fibers_[current].place);
    return values[lane ^ lanes];
  }

  int current = 0;
  int unpublished = 0;  // Threads that have yet to call Publish().
  gpu::BlockPlace place{};

 private:
  void Wake(int first, int count) {
    for (int i = 0; i < count; ++i) ready_.push_back(first + i);
  }

  // NOLINTBEGIN(cert-err52-cpp, modernize-avoid-setjmp-longjmp)
  // Goes on with any thread that is ready, or else with the caller of Run().
  [[gnu::noinline]] void Switch(std::jmp_buf& own) {
    if (_setjmp(own) != 0) return;
    if (ready_.empty()) _longjmp(caller_, 1);
    std::swap(ready_[static_cast<uint32_t>((*dice_)()) % static_cast<uint32_t>(ready_.size())],
              ready_.back());
    current = ready_.back();
    ready_.pop_back();
    _longjmp(fibers_[current].place, 1);
  }

  [[gnu::noinline]] void AddFiber() {
    const Fiber& fiber = fibers_.emplace_back();
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {.ss_sp = fiber.stack->data(), .ss_flags = 0, .ss_size = fiber.stack->size()};
    start.uc_link = nullptr;
    makecontext(&start, [] { OfThisThread().Serve(); }, 0);
    if (_setjmp(caller_) == 0) setcontext(&start);
  }

  [[noreturn]] void Serve() {
    if (_setjmp(fibers_.back().place) == 0) _longjmp(caller_, 1);
    while (true) {
      (*body_)();
      --unfinished_;
      Switch(fibers_[current].place);
    }
  }
  // NOLINTEND(cert-err52-cpp, modernize-avoid-setjmp-longjmp)

  std::deque<Fiber> fibers_;
  std::jmp_buf caller_{};
  std::vector<int> ready_;
  std::vector<Warp> warps_;
  int threads_ = 0;
  int unfinished_ = 0;
  int at_barrier_ = 0;
  const std::function<void()>* body_ = nullptr;
  std::minstd_rand* dice_ = nullptr;
  const BarrierRule* holds_ = nullptr;
};

}  // namespace

void RunBlock(int threads, gpu::BlockPlace place, const std::function<void()>& body, std::minstd_rand& dice,
              const BarrierRule& holds) {
  Block::OfThisThread().place = place;
  Block::OfThisThread().Run(threads, body, dice, holds);
}

namespace gpu {

int ThreadIndex() { return Block::OfThisThread().current; }
BlockPlace BlockIndex() { return Block::OfThisThread().place; }
void Barrier(std::source_location site) { Block::OfThisThread().Barrier(site); }
float ShuffleXor(float value, int lanes) { return Block::OfThisThread().Shuffle(value, lanes); }
int Increment(int& shared_count) { return shared_count++; }
void Publish() { --Block::OfThisThread().unpublished; }
float ReadPublished(const float* at) { return *at; }

// Blocks run one after another here, so the last would see even what another has written too late.
bool ArrivesLast(uint32_t* arrivals, int blocks) {
  if (Block::OfThisThread().unpublished > 0)
    Die("a block has arrived before all its threads have published\n");
  *arrivals = (*arrivals + 1) % blocks;
  return *arrivals == 0;
}

void ExpectAligned(const void* at, int bytes) {
  if ((reinterpret_cast<uintptr_t>(at) & (bytes - 1)) != 0) Die("a kernel has made a misaligned access\n");
}

float FloatOfHalf(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

uint16_t HalfOfFloat(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

}  // namespace gpu

}  // namespace ballast
