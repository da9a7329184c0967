#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/scheduler/batch_lane.h"
#include "core/tasks/embed/encoder_input.h"
#include "core/tasks/job_services.h"

namespace ballast {

// What running an input takes. It is worked out once, however long the input waits.
struct EncoderNeeds {
  EncoderNeeds() = default;
  // `own` bytes are for the job's reply and its working memory.
  EncoderNeeds(const EncoderInput& input, int64_t own) : longest(input.Longest()), own_bytes(own) {}

  int64_t longest = 0;
  StepRoom step;  // Empty until the first try, since only the scheduler's thread sizes steps.
  int64_t own_bytes = 0;
};

// A job that has an encoder run whole sequences, side by side with no padding.
class EncoderJob : public BatchedJob {
 protected:
  // What a step made of one sequence.
  struct Output {
    int64_t index = 0;  // In the input.
    Rows states;
    Rows scores;  // A row for each token or one for all, as the model's head gives them. Empty without one.
  };

  EncoderJob(const JobServices& services, Caller& caller) : BatchedJob(caller), services_(services) {}

  // Commits what the job needs. Returns false if it is not
  // `its_turn`. Throws kResourceExhausted, saying what it is `doing`, if they could never fit.
  bool Commit(const Model& model, const EncoderInput& input, EncoderNeeds& needs, std::string_view doing,
              bool its_turn);

  // The input that was committed for.
  virtual const EncoderInput& input() const = 0;
  virtual void TakeOutputs(std::span<const Output> outputs) = 0;

  // Throws kFailedPrecondition unless all are finite.
  static void RequireNumbers(std::span<const float> values);

  bool has_more() const { return next_ < to_run_.size(); }

  JobServices services_;
  std::vector<int32_t> to_run_;  // Indexes in the input, which are set before the job enters its lane.

 private:
  int64_t Pending() const final;
  int64_t Offer(int64_t most, bool leads) final;
  bool Join(int64_t tokens, Batch& batch) final;
  int64_t Rewind() final { return static_cast<int64_t>(next_); }
  void Take(const Batch& batch, const StepResult& step) final;

  StepMemory::Hold hold_;
  std::shared_ptr<Reservation> reply_;
  Workload workload_;
  size_t next_ = 0;  // Those of to_run_ from here to end_ are in the step.
  size_t end_ = 0;
  size_t first_segment_ = 0;
};

}  // namespace ballast
