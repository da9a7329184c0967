#include "core/scheduler/request_trace.h"

#include <utility>

#include "core/base/format.h"

namespace ballast {

std::string PagingAdvice::Text() const {
  return Format("Most of the work was waiting for weights; {} {}MiB would keep them in memory.",
                device == "cpu" ? "--memory" : "--vram", budget / kMiB);
}

void RequestTrace::SetKind(Kind kind) {
  const std::scoped_lock lock(mutex_);
  state_.kind = kind;
}

void RequestTrace::AddPrompt(int64_t tokens) {
  const std::scoped_lock lock(mutex_);
  state_.prompt_tokens += tokens;
}

void RequestTrace::AdvancePrompt(int64_t tokens, int64_t cached) {
  const std::scoped_lock lock(mutex_);
  state_.prompt_tokens_done += tokens;
  state_.cached_tokens += cached;
}

void RequestTrace::AddDraft(int64_t tokens, int64_t accepted) {
  const std::scoped_lock lock(mutex_);
  state_.drafted_tokens += tokens;
  state_.accepted_tokens += accepted;
}

void RequestTrace::SetTuningStep(int64_t step, int64_t steps) {
  const std::scoped_lock lock(mutex_);
  state_.step = step;
  state_.steps = steps;
}

void RequestTrace::SetAdvice(std::optional<PagingAdvice> advice) {
  const std::scoped_lock lock(mutex_);
  state_.timings.advice = std::move(advice);
}

void RequestTrace::EnterStep(const StepClock& clock) {
  const std::scoped_lock lock(mutex_);
  if (step_ != nullptr) return;
  step_ = &clock;
  step_decodes_ = state_.decoding();
}

void RequestTrace::LeaveStep(const StepClock& clock) {
  const std::scoped_lock lock(mutex_);
  if (step_ != &clock) return;
  AddStep(state_.timings);
  step_ = nullptr;
}

void RequestTrace::AddStep(Timings& timings) const {
  const StepClock::Times times = step_->Read();
  timings.paging += times.paging;
  (step_decodes_ ? timings.decode : timings.prefill) += times.computing;
}

RequestTrace::State RequestTrace::Read() const {
  const std::scoped_lock lock(mutex_);
  State state = state_;
  if (step_ != nullptr) AddStep(state.timings);
  state.timings.total = Clock::now() - arrival_;
  if (!state.timings.paging_dominates()) state.timings.advice.reset();
  return state;
}

}  // namespace ballast
