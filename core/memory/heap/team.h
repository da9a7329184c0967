#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/base/acting_thread.h"
#include "core/base/worker.h"

namespace ballast {

class HeapMeter;

// A thread that calls libraries, and the threads that they have started for it, such as OpenMP's. All of them
// allocate under that thread's meter.
struct Team : std::enable_shared_from_this<Team> {
  // The team that this thread leads, which begins at the first call.
  static Team& OfThisThread();

  // Runs `action` on a thread that acts for the leader, and waits for it. Reclaiming frees memory, takes
  // locks and writes files, none of which is safe on a stack that is in the middle of a library's allocation.
  // The caller holds a HeapPause.
  void RunOnGrower(const std::function<void()>& action);

  std::atomic<bool> watched = false;  // Lets an allocation pass without the lock.
  std::mutex mutex;                   // Guards `meter` and that meter's fields. Nothing waits under it.
  std::condition_variable settled;
  HeapMeter* meter = nullptr;

 private:
  const std::thread::id& leader_ = ActingThread();  // The leader's own, since it may become a deputy.
  Worker grower_{1, [] {}};
};

// What the allocator's hooks know of a thread.
struct Membership {
  Team* team = nullptr;
  bool paused = false;
  bool recruiting = false;
};

// Of a kind that the loader lays out at the start, since any other is allocated at its first use.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Membership membership;

// Makes this thread a member of a team while it lives.
class TeamPlace {
 public:
  explicit TeamPlace(std::shared_ptr<Team> team) : team_(std::move(team)) { membership.team = team_.get(); }
  TeamPlace(const TeamPlace&) = delete;
  TeamPlace& operator=(const TeamPlace&) = delete;
  ~TeamPlace() { membership.team = nullptr; }

 private:
  const std::shared_ptr<Team> team_;
};

// While it lives, the threads that this one starts join its team. So do those that start in a watched call.
class Recruitment {
 public:
  Recruitment();
  Recruitment(const Recruitment&) = delete;
  Recruitment& operator=(const Recruitment&) = delete;
  ~Recruitment();
};

}  // namespace ballast
