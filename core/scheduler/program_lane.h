#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/catalog/registry.h"
#include "core/estimate/program_room.h"
#include "core/scheduler/lane.h"
#include "core/scheduler/lanes.h"
#include "core/scheduler/turns.h"

namespace ballast {

// What one request asks of a program.
struct ProgramWork {
  // Its share of the dimension along which requests are batched. 0 if the program has none.
  int64_t rows() const;

  Lease model;
  std::span<const TensorData> inputs;  // They outlive the work, and do not change.
  SymbolValues symbols;                // An exported program's.
  ProgramRoom size;
  std::shared_ptr<Reservation> reply;  // It is grown if the outputs are larger than `size` says.
};

// A job whose work is one run of a program, which it may share with others.
class ProgramJob : public Job {
 public:
  ~ProgramJob() override;

  Lane* lane() final;
  Progress Advance() final;

 protected:
  explicit ProgramJob(Caller& caller) : caller_(caller) {}

  // Takes its place in the model's lane. Call it once, when the job starts.
  void Enter(Lanes& lanes, ProgramWork work);
  const ProgramWork& work() const { return *work_; }
  // Its last act, if the run has succeeded.
  virtual void Deliver(std::vector<TensorData> outputs) = 0;

  Caller& caller_;

 private:
  friend class ProgramLane;
  std::unique_ptr<const ProgramWork> work_;
  std::shared_ptr<ProgramLane> lane_;
  bool runs_alone_ = false;  // A run that it shared has failed.
  std::optional<std::vector<TensorData>> outputs_;
  std::optional<Error> failure_;
};

// The requests of one program. Each step runs the oldest of the key whose turn it is, with as many of the
// others as can be joined to it along the batch dimension.
class ProgramLane final : public LaneOf<ProgramJob> {
 public:
  explicit ProgramLane(Lanes& lanes);
  ~ProgramLane() override;

  DeviceId device() const override { return oldest().work().model->device(); }
  int64_t CostOfNext(std::span<Job* const> ready) const override;
  Planned Plan(std::span<Job* const> ready, const Turn& turn) override;
  void Commit() override;

 private:
  class Step;

  static Party PartyOf(const ProgramJob& job) { return {.key = job.caller_.owner()}; }
  void Invite(ProgramJob& job);

  Lanes& lanes_;
  Turns turns_;

  // These are of the step, from Plan() to Commit().
  std::vector<ProgramJob*> jobs_;
  StepMemory::Claim room_;
  std::unique_ptr<Step> step_;
};

}  // namespace ballast
