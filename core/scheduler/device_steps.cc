#include "core/scheduler/device_steps.h"

#include <algorithm>
#include <utility>

namespace ballast {
namespace {

// A step cannot resume until those that pass it have ended, so only one that is this many times shorter may.
constexpr int64_t kPassingRatio = 4;

}  // namespace

DeviceSteps::DeviceSteps(DeviceId device, std::function<Clock::time_point()> now, std::function<void()> wake)
    : device_(device), now_(std::move(now)), worker_(std::move(wake)) {}

bool DeviceSteps::IsStepping(const Lane* lane) const {
  return std::ranges::find(flights_, lane, &Flight::lane) != flights_.end();
}

bool DeviceSteps::Collect() {
  paused_ = !idle() && worker_.waiting();
  if (!paused_ || !flights_.back().step->ended()) return false;
  const Flight flight = std::move(flights_.back());
  flights_.pop_back();
  flight.lane->Commit();

  const Clock::time_point now = now_();
  const Clock::duration own = now - flight.began - flight.passed;
  std::ranges::find(lane_times_, flight.lane, &LaneTime::lane)->time += own * flight.lane->time_weight();
  level_ += own / std::ssize(lane_times_);
  if (!idle()) {
    Flight& paused = flights_.back();
    paused.passed += now - paused.passed_until.value_or(flight.began);
    paused.passed_until = now;
  }
  return true;
}

std::vector<const ReadyLane*> DeviceSteps::InTurn(std::span<const ReadyLane> ready) {
  const auto find = [&](const Lane* lane) { return std::ranges::find(ready, lane, &ReadyLane::lane); };
  // A lane that rests neither saves up time nor owes any.
  lane_times_.remove_if([&](const LaneTime& entry) {
    const auto found = find(entry.lane);
    return !IsStepping(entry.lane) && (found == ready.end() || found->lane->device() != device_);
  });
  if (!lane_times_.empty())
    level_ = std::max(level_, std::ranges::min(lane_times_, {}, &LaneTime::time).time);
  for (const ReadyLane& entry : ready) {
    if (entry.lane->device() == device_ && std::ranges::count(lane_times_, entry.lane, &LaneTime::lane) == 0)
      lane_times_.push_back({entry.lane, level_});
  }
  lane_times_.sort([](const LaneTime& a, const LaneTime& b) { return a.time < b.time; });

  std::vector<const ReadyLane*> lanes;
  for (const LaneTime& entry : lane_times_) {
    if (!IsStepping(entry.lane)) lanes.push_back(&*find(entry.lane));
  }
  return lanes;
}

Lane::Planned DeviceSteps::Launch(std::span<const ReadyLane* const> lanes, const Lane::Turn& turn,
                                  Commitment window) {
  for (const ReadyLane* ready : lanes) {
    const Clock::time_point began = now_();
    const Lane::Planned planned = ready->lane->Plan(ready->jobs, turn);
    if (planned.step != nullptr) {
      flights_.push_back({ready->lane, planned.step, planned.cost, began, std::move(window)});
      paused_ = false;
      worker_.Give([step = planned.step] { step->Run(); });
      return planned;
    }
    if (planned.failed_jobs) return planned;
  }
  return {};
}

Lane::Planned DeviceSteps::Begin(std::span<const ReadyLane> ready, const Lane::Turn& turn,
                                 Commitment window) {
  return Launch(InTurn(ready), turn, std::move(window));
}

bool DeviceSteps::LetPass(std::span<const ReadyLane> ready, const Lane::Turn& turn) {
  std::vector<const ReadyLane*> shorter = InTurn(ready);
  const Flight& last = flights_.back();
  std::erase_if(shorter, [&](const ReadyLane* each) {
    return last.full || each->lane->CostOfNext(each->jobs) > last.cost / kPassingRatio;
  });
  const Clock::duration owed = last.passed / last.lane->time_weight() - (now_() - last.began - last.passed);

  bool failed_jobs = false;
  if (paused_ && !shorter.empty() && owed <= Clock::duration()) {
    const Lane::Planned planned = Launch(shorter, turn, {});
    if (planned.step != nullptr) return LetPass(ready, turn) || planned.failed_jobs;  // It may be passed too.
    failed_jobs = planned.failed_jobs;
    flights_.back().full = !failed_jobs;
    shorter.clear();
  }
  if (std::exchange(paused_, false)) {
    flights_.back().passed_until.reset();
    worker_.Resume();
  }
  worker_.PauseFrom(shorter.empty() ? Clock::time_point::max() : Clock::now() + owed);
  return failed_jobs;
}

void DeviceSteps::NoteRoom() {
  for (Flight& flight : flights_) flight.full = false;
}

}  // namespace ballast
