#include "core/scheduler/lanes.h"

#include <utility>

#include "core/catalog/placed_network.h"
#include "core/scheduler/batch_lane.h"
#include "core/scheduler/program_lane.h"
#include "core/weights/adapter_slices.h"

namespace ballast {
namespace {

template <typename Kind>
void ForgetEnded(std::map<const Model*, std::weak_ptr<Kind>>& table) {
  std::erase_if(table, [](const auto& entry) { return entry.second.expired(); });
}

template <typename Kind>
std::shared_ptr<Kind> FindOrOpen(std::weak_ptr<Kind>& entry, Lanes& lanes) {
  std::shared_ptr<Kind> lane = entry.lock();
  if (!lane) lane = std::make_shared<Kind>(lanes);
  entry = lane;
  return lane;
}

}  // namespace

Lanes::Lanes(MemoryManager& memory, const Backends& backends, ProgramRunner& programs,
             std::function<Clock::time_point()> now)
    : memory_(memory),
      backends_(backends),
      programs_(programs),
      now_(std::move(now)),
      step_memory_(memory, backends) {}

std::shared_ptr<BatchLane> Lanes::OfNetwork(const Model& model) {
  ForgetEnded(batch_lanes_);
  if (batch_lanes_.empty()) EndStall();  // The jobs that were stalled have all gone.
  return FindOrOpen(batch_lanes_[model.base() != nullptr ? model.base() : &model], *this);
}

std::shared_ptr<ProgramLane> Lanes::OfProgram(const Model& model) {
  ForgetEnded(program_lanes_);
  return FindOrOpen(program_lanes_[&model], *this);
}

StepRoom Lanes::RoomFor(const Model& model, const StepSize& size) const {
  StepRoom room = BackendOf(model).RoomFor(PlacedNetworkOf(model), size);
  if (model.adapter() != nullptr) room[model.device()] += kAdapterStepBytes;
  return room;
}

void Lanes::CountStep(int64_t jobs) {
  ++steps_;
  batched_jobs_ += jobs;
}

Clock::duration Lanes::NoteStall() {
  const Clock::time_point now = now_();
  stalled_since_ = stalled_since_.value_or(now);
  return now - *stalled_since_;
}

}  // namespace ballast
