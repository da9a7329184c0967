#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "core/base/error.h"
#include "core/memory/reservation.h"

namespace ballast {

struct Team;

// False in a sanitized build, whose allocator is the sanitizer's. A meter then counts only what is drawn.
bool HeapIsMetered();

// Charges what libraries allocate during WatchHeap(), by malloc, new or mmap and on any thread of this one's
// team, before they can touch it. An allocator that maps memory of its own draws on the same reservation.
//
// When the reservation is short, the allocating thread waits while the team's grower extends it. If that is
// refused, the call is lost: the allocation fails where a failure is survived, and is overdrawn elsewhere,
// and WatchHeap() throws the refusal whatever the library made of it.
//
// The thread that makes a meter closes it. One that it opens meanwhile takes its place until that is
// closed. The rest is thread-safe.
class HeapMeter {
 public:
  struct Options {
    // Room for the heap that the caller has charged beside the reservation.
    int64_t prepaid = 0;
    // Frees what the drawing allocator keeps unused, down to spare().
    std::function<void()> trim = [] {};
    // Whether an exception on the calling thread would be caught, which it is not in a bare OpenMP region.
    std::function<bool()> may_throw = [] { return true; };
  };

  // How an allocation would report a failure.
  enum class Failure : uint8_t {
    kThrown,     // By operator new.
    kChecked,    // By null, to a caller that is known to survive it.
    kUnchecked,  // By null, to any other.
  };

  struct Block {
    int64_t bytes = 0;
    bool mapped = false;  // So freeing it returns it. The arena keeps the pages of any other.
  };

  HeapMeter(Reservation reservation, Options options);
  HeapMeter(const HeapMeter&) = delete;
  HeapMeter& operator=(const HeapMeter&) = delete;
  ~HeapMeter();

  // Throws the refusal if there is no room, or has been one. False once it is closed.
  bool Draw(int64_t bytes);
  void Return(int64_t bytes);
  // What neither the heap nor the drawing allocator has a claim on.
  int64_t spare() const;

  // What has been added to the reservation.
  int64_t extended_bytes() const;
  void RethrowRefusal() const;

  // Gives the heap's free pages back to the kernel, and the reservation to the caller.
  Reservation Close();

  // For the hooks. Each applies to the meter that is watching `team`, if one is. False if it must fail.
  static bool Admit(Team& team, Block block, Failure failure);
  static void Release(Team& team, Block block);
  static void AdmitMapping(Team& team, void* data, int64_t bytes);
  static void ReleaseMapping(Team& team, void* data, int64_t bytes);

 private:
  friend class HeapCushion;
  friend void WatchHeap(const std::function<void()>& call);
  friend bool HeapWasRefused();

  using Lock = std::unique_lock<std::mutex>;

  struct Mapping {
    int64_t bytes = 0;
    int64_t counted = 0;
  };

  int64_t heap_bytes() const { return mapped_ + arena_peak_; }
  int64_t GrowthFor(Block block) const;
  // These release the lock while they wait.
  bool Secure(Lock& lock, const std::function<int64_t()>& wanted);
  bool Widen(Lock& lock, Block block, Failure failure);
  bool Count(Lock& lock, Block block, Failure failure);
  void GrowTo(int64_t capacity);
  void MeasureMappings();
  void EndWatch();
  void TrimArena(int64_t least_slack);

  const std::shared_ptr<Team> team_;
  const Options options_;
  HeapMeter* outer_ = nullptr;
  Reservation reservation_;  // While it is open, only the grower touches it.

  // The team's lock guards the rest. `drawn_ + heap_room_` stays within `capacity_`.
  int64_t capacity_;
  int64_t extended_ = 0;
  int64_t unobtainable_ = std::numeric_limits<int64_t>::max();  // The least capacity that was refused.
  int64_t drawn_ = 0;
  int64_t heap_room_;
  int64_t cushion_ = 0;
  int64_t mapped_ = 0;
  int64_t arena_ = 0;
  int64_t arena_peak_ = 0;
  int64_t overdrawn_ = 0;
  std::map<void*, Mapping> mappings_;
  std::optional<Error> refusal_;
  int waiting_ = 0;  // Threads that have let go of the lock in the middle of a request.
  bool open_ = true;
};

// Runs a library's call under this thread's meter, if it has one. Calls do not nest.
void WatchHeap(const std::function<void()>& call);

// LetOthersPass(), from within a watched call that is back in Ballast. What they allocate is not that call's.
void LetOthersPassUnwatched();

// Within a watched call, charges `bytes` beforehand for C code and OpenMP regions that must not meet a
// refusal. While it lives, allocations that can throw leave that room alone. Throws the refusal if there is
// none.
class HeapCushion {
 public:
  explicit HeapCushion(int64_t bytes);
  HeapCushion(const HeapCushion&) = delete;
  HeapCushion& operator=(const HeapCushion&) = delete;
  ~HeapCushion();

 private:
  HeapMeter* const meter_;
  const int64_t bytes_;
};

// Sets whether this thread's allocations escape the meter, while it lives. A watched call that comes back
// into Ballast must pause before it takes any lock that reclaiming takes, since an allocation may wait for
// that.
class HeapPause {
 public:
  enum State : uint8_t { kPaused, kResumed };

  explicit HeapPause(State state = kPaused);
  HeapPause(const HeapPause&) = delete;
  HeapPause& operator=(const HeapPause&) = delete;
  ~HeapPause();

 private:
  bool was_paused_;
};

// Whether the meter of this thread's team has met a refusal, so that the call it watches is lost.
bool HeapWasRefused();

// malloc, for a library that survives being refused a large block. After one refusal it is refused them all:
// MKL, given a later block, goes on with a network that is half made, and crashes.
void* AllocateOrRefuse(size_t bytes);

}  // namespace ballast
