#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "core/base/units.h"
#include "core/memory/reservation.h"
#include "core/scheduler/device_worker.h"
#include "core/scheduler/lane.h"

namespace ballast {

// A lane, and its jobs that want a step, the oldest first.
struct ReadyLane {
  Lane* lane;
  std::vector<Job*> jobs;
};

// Divides one device's time between lanes. The lane that has had the least goes next, and a much shorter step
// may pass one that is under way, for as long as that one has had more time than those that passed it. Only
// the scheduler's thread uses it.
class DeviceSteps {
 public:
  // `wake` is called on the worker's thread whenever Collect() or LetPass() has something to do.
  DeviceSteps(DeviceId device, std::function<Clock::time_point()> now, std::function<void()> wake);

  DeviceId device() const { return device_; }
  // No step is under way.
  bool idle() const { return flights_.empty(); }
  bool IsStepping(const Lane* lane) const;
  DeviceWorker& worker() { return worker_; }

  // Commits a step that has ended, if there is one, and says whether there was.
  bool Collect();

  // For an idle device: begins a step of the fairest lane that can run, which keeps `window` until it ends.
  // Returns what that lane planned, or else whether any failed its jobs.
  Lane::Planned Begin(std::span<const ReadyLane> ready, const Lane::Turn& turn, Commitment window);
  // For a busy one: arranges for a short lane to pass, and resumes a paused step when none may. True if a
  // lane has failed its jobs.
  bool LetPass(std::span<const ReadyLane> ready, const Lane::Turn& turn);
  // A step that found no memory to pass in may try again.
  void NoteRoom();

 private:
  // A step that is under way.
  struct Flight {
    Lane* lane;
    PlannedStep* step;
    int64_t cost;
    Clock::time_point began;
    Commitment window;
    // The time that others have taken within it. That includes the scheduler's work between two of them, or
    // steps that are shorter than that work could pass for ever.
    Clock::duration passed{};
    std::optional<Clock::time_point> passed_until;  // While they pass, how far `passed` has been counted.
    bool full = false;                              // One of them has found no memory.
  };

  struct LaneTime {
    Lane* lane;
    Clock::duration time;
  };

  // Those of the `ready` lanes that are this device's, in the order of their turns.
  std::vector<const ReadyLane*> InTurn(std::span<const ReadyLane> ready);
  Lane::Planned Launch(std::span<const ReadyLane* const> lanes, const Lane::Turn& turn, Commitment window);

  const DeviceId device_;
  const std::function<Clock::time_point()> now_;
  std::vector<Flight> flights_;     // Each but the last is paused, for the next to pass.
  bool paused_ = false;             // So is the last, as of Collect().
  std::list<LaneTime> lane_times_;  // Those that have waited longest first.
  // What a lane starts with: an even share of the time so far, or the least that a lane has if that is more.
  // If it were only the latter, lanes that come and go could hand it on unchanged, and starve one that is
  // ahead.
  Clock::duration level_{};
  DeviceWorker worker_;
};

}  // namespace ballast
