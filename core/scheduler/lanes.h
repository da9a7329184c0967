#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "core/base/counter.h"
#include "core/base/units.h"
#include "core/catalog/model.h"
#include "core/nn/backend.h"
#include "core/scheduler/program_runner.h"
#include "core/scheduler/step_memory.h"

namespace ballast {

class BatchLane;
class ProgramLane;

// The lane of each model that has running jobs, and what those lanes share. It outlives every job. Only the
// scheduler's thread uses it, apart from the counts.
class Lanes {
 public:
  Lanes(MemoryManager& memory, const Backends& backends, ProgramRunner& programs,
        std::function<Clock::time_point()> now = Clock::now);

  // A lane lasts while any job keeps it. Adapters are in their base's.
  std::shared_ptr<BatchLane> OfNetwork(const Model& model);
  std::shared_ptr<ProgramLane> OfProgram(const Model& model);

  // The most that a step of a model's network charges.
  StepRoom RoomFor(const Model& model, const StepSize& size) const;

  MemoryManager& memory() { return memory_; }
  StepMemory& step_memory() { return step_memory_; }
  Backend& BackendOf(const Model& model) const { return *backends_.at(model.device()); }
  ProgramRunner& programs() { return programs_; }

  // A step of that many jobs is about to run.
  void CountStep(int64_t jobs);
  // How many steps have begun, and the sum of the jobs in each. Thread-safe.
  int64_t steps() const { return steps_; }
  int64_t batched_jobs() const { return batched_jobs_; }

  // Says that a network's lane could run none of its jobs. Returns how long it is since the first that could
  // not, with no network's step between.
  Clock::duration NoteStall();
  void EndStall() { stalled_since_.reset(); }

 private:
  MemoryManager& memory_;
  const Backends& backends_;
  ProgramRunner& programs_;
  const std::function<Clock::time_point()> now_;
  StepMemory step_memory_;
  std::map<const Model*, std::weak_ptr<BatchLane>> batch_lanes_;
  std::map<const Model*, std::weak_ptr<ProgramLane>> program_lanes_;
  std::optional<Clock::time_point> stalled_since_;
  Counter steps_;
  Counter batched_jobs_;
};

}  // namespace ballast
