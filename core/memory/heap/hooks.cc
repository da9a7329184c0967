// The program's own malloc, operator new, mmap and pthread_create, which every library's calls resolve to.
// Each passes the call on to the C library, and tells the meter or the tally if the thread is being watched.

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "core/memory/heap/heap_meter.h"
#include "core/memory/heap/heap_tally.h"
#include "core/memory/heap/team.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BALLAST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define BALLAST_SANITIZED
#endif
#endif

#ifdef BALLAST_SANITIZED

namespace ballast {

bool HeapIsMetered() { return false; }

void* AllocateOrRefuse(size_t bytes) { return std::malloc(bytes); }

}  // namespace ballast

#else

namespace ballast {
namespace {

using Failure = HeapMeter::Failure;

// The definitions that these stand in front of.
struct Originals {
  void* (*malloc)(size_t) = nullptr;
  void* (*calloc)(size_t, size_t) = nullptr;
  void* (*realloc)(void*, size_t) = nullptr;
  void* (*memalign)(size_t, size_t) = nullptr;
  int (*posix_memalign)(void**, size_t, size_t) = nullptr;
  void (*free)(void*) = nullptr;
  void* (*mmap)(void*, size_t, int, int, int, off_t) = nullptr;
  int (*munmap)(void*, size_t) = nullptr;
};

template <typename Function>
void FindOriginal(Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
}

// The first call comes from the loader or a constructor, before there is a second thread.
const Originals& Original() {
  static constinit Originals originals;
  static constinit bool looked_up = false;
  if (looked_up) [[likely]]
    return originals;
  looked_up = true;
  // Before glibc 2.34, dlsym asks for a buffer, and does without if it is refused.
  originals.calloc = [](size_t, size_t) -> void* { return nullptr; };
  FindOriginal(originals.malloc, "malloc");
  FindOriginal(originals.free, "free");
  FindOriginal(originals.calloc, "calloc");
  FindOriginal(originals.realloc, "realloc");
  FindOriginal(originals.memalign, "memalign");
  FindOriginal(originals.posix_memalign, "posix_memalign");
  FindOriginal(originals.mmap, "mmap");
  FindOriginal(originals.munmap, "munmap");
  return originals;
}

Team* WatchedTeam() {
  Team* team = membership.team;
  return team != nullptr && !membership.paused && team->watched ? team : nullptr;
}

// glibc's chunks are multiples of 16 bytes. One in the arena spends 8 on its header, and a mapped one 16.
HeapMeter::Block BlockAt(void* data) {
  const auto usable = static_cast<int64_t>(malloc_usable_size(data));
  const bool mapped = usable % 16 == 0;
  return {usable + (mapped ? 16 : 8), mapped};
}

// A new block takes no memory until it is written, so it is charged between the allocator and its caller.
void* Metered(void* data, Failure failure) {
  Team* team = WatchedTeam();
  if (team == nullptr || data == nullptr || HeapMeter::Admit(*team, BlockAt(data), failure)) return data;
  Original().free(data);
  errno = ENOMEM;
  return nullptr;
}

void* NewOrThrow(void* data) {
  HeapTally* tally = HeapTally::running();
  if (tally != nullptr && data != nullptr && !tally->Admit(BlockAt(data).bytes))
    Original().free(std::exchange(data, nullptr));
  data = Metered(data, Failure::kThrown);
  if (data != nullptr) return data;
  const HeapPause pause;
  throw std::bad_alloc();
}

void Delete(void* data) {
  if (HeapTally* tally = HeapTally::running(); tally != nullptr && data != nullptr)
    tally->Release(BlockAt(data).bytes);
  free(data);
}

struct Recruit {
  std::shared_ptr<Team> team;
  void* (*routine)(void*);
  void* argument;
};

void* RunRecruit(void* argument) {
  const std::unique_ptr<Recruit> recruit(static_cast<Recruit*>(argument));
  const TeamPlace place(recruit->team);
  return recruit->routine(recruit->argument);
}

}  // namespace

bool HeapIsMetered() { return true; }

void* AllocateOrRefuse(size_t bytes) { return Metered(Original().malloc(bytes), Failure::kChecked); }

}  // namespace ballast

// The C library's headers give the parameters reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void* malloc(size_t bytes) noexcept {
  return ballast::Metered(ballast::Original().malloc(bytes), ballast::Failure::kUnchecked);
}

void free(void* data) noexcept {
  if (ballast::Team* team = ballast::WatchedTeam(); team != nullptr && data != nullptr) {
    const ballast::HeapMeter::Block block = ballast::BlockAt(data);
    ballast::Original().free(data);
    ballast::HeapMeter::Release(*team, block);
    return;
  }
  if (data != nullptr) ballast::Original().free(data);
}

// This and realloc write to the block, so when they are watched they are made of malloc, which charges first.
void* calloc(size_t count, size_t size) noexcept {
  size_t bytes = 0;
  if (ballast::WatchedTeam() == nullptr || __builtin_mul_overflow(count, size, &bytes))
    return ballast::Original().calloc(count, size);
  void* data = ballast::Metered(ballast::Original().malloc(bytes), ballast::Failure::kUnchecked);
  return data == nullptr ? nullptr : std::memset(data, 0, bytes);
}

void* realloc(void* old, size_t bytes) noexcept {
  if (ballast::WatchedTeam() == nullptr) return ballast::Original().realloc(old, bytes);
  const size_t had = malloc_usable_size(old);
  if (old != nullptr && bytes <= had && bytes > had / 2) return old;
  void* data = nullptr;
  if (old == nullptr || bytes > 0) {
    data = malloc(bytes);
    if (data == nullptr) return nullptr;
    if (old != nullptr) std::memcpy(data, old, std::min(had, bytes));
  }
  free(old);
  return data;
}

void* memalign(size_t alignment, size_t bytes) noexcept {
  return ballast::Metered(ballast::Original().memalign(alignment, bytes), ballast::Failure::kUnchecked);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }

void* valloc(size_t bytes) noexcept { return memalign(getpagesize(), bytes); }

int posix_memalign(void** data, size_t alignment, size_t bytes) noexcept {
  const int error = ballast::Original().posix_memalign(data, alignment, bytes);
  if (error == 0) ballast::Metered(*data, ballast::Failure::kUnchecked);
  return error;
}

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  ballast::Team* team = ballast::WatchedTeam();
  if (team == nullptr || (flags & MAP_ANONYMOUS) == 0 || (protection & PROT_WRITE) == 0)
    return ballast::Original().mmap(address, bytes, protection, flags, file, offset);
  // Populating it would take the memory before the charge.
  void* data = ballast::Original().mmap(address, bytes, protection, flags & ~MAP_POPULATE, file, offset);
  if (data != MAP_FAILED) ballast::HeapMeter::AdmitMapping(*team, data, static_cast<int64_t>(bytes));
  return data;
}

void* mmap64(void* address, size_t bytes, int protection, int flags, int file, off64_t offset) noexcept {
  return mmap(address, bytes, protection, flags, file, offset);
}

int munmap(void* data, size_t bytes) noexcept {
  // Before the address can be handed to another thread.
  if (ballast::Team* team = ballast::WatchedTeam())
    ballast::HeapMeter::ReleaseMapping(*team, data, static_cast<int64_t>(bytes));
  return ballast::Original().munmap(data, bytes);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*routine)(void*),
                   void* argument) noexcept {
  static const auto create =
      reinterpret_cast<int (*)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>(
          dlsym(RTLD_NEXT, "pthread_create"));
  if (!ballast::membership.recruiting && ballast::WatchedTeam() == nullptr)
    return create(thread, attributes, routine, argument);
  const ballast::HeapPause pause;
  auto* recruit =
      new (std::nothrow) ballast::Recruit{ballast::membership.team->shared_from_this(), routine, argument};
  if (recruit == nullptr) return EAGAIN;
  const int error = create(thread, attributes, ballast::RunRecruit, recruit);
  if (error != 0) delete recruit;
  return error;
}

}  // extern "C"

// The forms for arrays, and those that do not throw, are the C++ library's, which call these.
void* operator new(size_t bytes) { return ballast::NewOrThrow(ballast::Original().malloc(bytes)); }

void* operator new(size_t bytes, std::align_val_t alignment) {
  return ballast::NewOrThrow(ballast::Original().memalign(static_cast<size_t>(alignment), bytes));
}

[[gnu::noinline]] void operator delete(void* data) noexcept { ballast::Delete(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*bytes*/) noexcept { ballast::Delete(data); }
[[gnu::noinline]] void operator delete(void* data, std::align_val_t /*alignment*/) noexcept {
  ballast::Delete(data);
}
[[gnu::noinline]] void operator delete(void* data, size_t /*bytes*/,
                                       std::align_val_t /*alignment*/) noexcept {
  ballast::Delete(data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
