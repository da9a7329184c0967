#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/catalog/registry.h"
#include "core/scheduler/lane.h"
#include "core/scheduler/lanes.h"
#include "core/scheduler/step_drafts.h"
#include "core/scheduler/turns.h"

namespace ballast {

// A job whose work is steps of a network, which it shares with others. While a step is planned it gets
// Offer(), Join(), perhaps JoinDraft(), and Settle(). When the step is committed it gets Take(), or Rewind()
// if the step is to be tried again, or neither if it has failed. Only Pick() is called while the step runs.
class BatchedJob : public Job {
 public:
  ~BatchedJob() override;

  Lane* lane() final;
  Progress Advance() final;

 protected:
  explicit BatchedJob(Caller& caller) : caller_(caller) {}

  // Takes its place in the lane of `model_`. Call it once, as the last act of starting.
  void Enter(Lanes& lanes);

  // Advance(), for a job that no step has failed.
  virtual Progress Continue() = 0;
  // Whether it is past its prefill, and has one token to run in each step.
  virtual bool decoding() const { return false; }
  // How many tokens its sequence has, run or not.
  virtual int64_t length() const { return 0; }
  // How many tokens it has yet to run, though it need not count past kStepTokens.
  virtual int64_t Pending() const = 0;
  // How many of `most` tokens it would run; 0 if it needs more. If it `leads` the batch, it gets what it
  // needs.
  virtual int64_t Offer(int64_t most, bool leads) = 0;
  // Whether it wants logits for each token that it runs, and not only for its last.
  virtual bool scores() const { return false; }
  // Adds its tokens. False, with nothing added, if it must wait for memory.
  virtual bool Join(int64_t tokens, Batch& batch) = 0;
  // May add guessed tokens to the segment that it has just added, if it is decoding.
  virtual void JoinDraft(StepDrafts& /*drafts*/) {}
  // The batch is complete, and the memory for it has been found.
  virtual void Settle() {}
  // Whether the step that it has joined gives it logits to pick a token from, or to score.
  virtual bool picks() const { return false; }
  // If so, this ends that step, on the device's worker or its team, beside other jobs'. `scratch` has
  // PickerFloats(). It keeps what it finds for Take(), changes nothing else of the job's, and does not throw.
  virtual void Pick(const StepResult& /*result*/, std::span<float> /*scratch*/) {}
  // How many of its guessed tokens Pick() has found to be right.
  virtual int64_t accepted() const { return 0; }
  virtual void Take(const Batch& batch, const StepResult& result) = 0;
  // Undoes Join(). Returns how far it had got before that.
  virtual int64_t Rewind() = 0;

  Caller& caller_;
  Lease model_;

 private:
  friend class BatchLane;
  std::shared_ptr<BatchLane> lane_;
  std::optional<Error> failure_;
  int64_t last_step_ = 0;
  int64_t refused_at_ = -1;  // How far it had got when a GPU last ran out of memory under it.
  bool decodes_ = false;     // As of when its step was planned.
  bool retries_ = false;     // Its next step is its own, so that only the one at fault fails.
};

// Continuous batching for one network and the adapters over it. Each step takes a token from every job that
// is decoding, and fills the rest of its kStepTokens with prefill, first from the job that has waited
// longest. Keys and adapters take turns at both. If all its jobs are decoding, they may add drafts.
class BatchLane final : public LaneOf<BatchedJob> {
 public:
  explicit BatchLane(Lanes& lanes);
  ~BatchLane() override;

  DeviceId device() const override { return any_model().device(); }
  int64_t CostOfNext(std::span<Job* const> ready) const override;
  Planned Plan(std::span<Job* const> ready, const Turn& turn) override;
  void Commit() override;

 private:
  class Step;

  // Any of its jobs', since they have one network.
  const Model& any_model() const { return *oldest().model_; }
  int64_t CostOf(int64_t tokens) const;
  static Party PartyOf(const BatchedJob& job);
  // The order in which they are offered the step.
  std::vector<BatchedJob*> InTurn(std::vector<BatchedJob*> jobs);
  void NoteTurns(std::span<BatchedJob* const> offered);
  // How many tokens a step may have if it is that job's alone.
  int64_t LongestStep(BatchedJob& job, const Model& model) const;
  // The step is sized as one of that `model`, and has up to `step_tokens`.
  void Add(BatchedJob& job, const Model& model, int64_t step_tokens, bool alone);
  void Settle();
  void PinState(int pins);
  void Deliver();
  void FailStep(const Error& error);
  // True if it has failed the job.
  bool BreakStalemate(BatchedJob& youngest);
  void EndStep();

  Lanes& lanes_;
  Turns decode_turns_;
  Turns prefill_turns_;
  bool prefill_leads_ = false;  // Decoding has left it no room in the last step.

  // These are of the step, from Plan() to Commit().
  std::vector<BatchedJob*> jobs_;
  int64_t longest_ = 0;  // Of their sequences.
  int64_t scored_ = 0;   // As in StepSize.
  int64_t drafted_ = 0;
  StepMemory::Claim room_;
  std::unique_ptr<Step> step_;
};

}  // namespace ballast
