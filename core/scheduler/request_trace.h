#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "core/base/step_clock.h"

namespace ballast {

// The budget at which a request's model would stay in memory.
struct PagingAdvice {
  std::string Text() const;

  std::string device;  // "cpu", or a GPU's name.
  int64_t budget = 0;
};

// Where a request's time has gone. A step that requests share counts in full for each of them.
struct Timings {
  // All that is outside its own steps, from opening its model to waiting for a slow client.
  Clock::duration queued() const { return total - paging - prefill - decode; }
  bool paging_dominates() const { return paging > prefill + decode; }

  Clock::duration total{};
  Clock::duration paging{};            // In its steps, waiting for weights.
  Clock::duration prefill{};           // The rest of its steps until all its input has been read,
  Clock::duration decode{};            // and from then on.
  std::optional<PagingAdvice> advice;  // Only while paging dominates.
};

// How far a request has got, and in what time. All the jobs that are made for one request share it.
// Thread-safe.
class RequestTrace {
 public:
  enum class Kind : uint8_t { kUnread, kGenerate, kEmbed, kProgram, kTune };

  struct State {
    bool decoding() const { return kind == Kind::kGenerate && prompt_tokens_done == prompt_tokens; }

    Kind kind = Kind::kUnread;
    int64_t prompt_tokens = 0;
    int64_t prompt_tokens_done = 0;  // With the cached ones.
    int64_t cached_tokens = 0;
    int64_t drafted_tokens = 0;
    int64_t accepted_tokens = 0;  // Of those.
    int64_t step = 0;             // Tuning's.
    int64_t steps = 0;
    Timings timings;
  };

  void SetKind(Kind kind);
  // A job that has that much input has started.
  void AddPrompt(int64_t tokens);
  // That many more of its tokens are done, of which some were `cached`.
  void AdvancePrompt(int64_t tokens, int64_t cached);
  // A step has checked that many guessed tokens, of which some were right.
  void AddDraft(int64_t tokens, int64_t accepted);
  void SetTuningStep(int64_t step, int64_t steps);
  void SetAdvice(std::optional<PagingAdvice> advice);

  // Only one step counts at a time, however many of the request's jobs are in it. The clock lasts until
  // LeaveStep().
  void EnterStep(const StepClock& clock);
  void LeaveStep(const StepClock& clock);

  State Read() const;

 private:
  // Adds the step that it is in. Needs the lock.
  void AddStep(Timings& timings) const;

  const Clock::time_point arrival_ = Clock::now();
  mutable std::mutex mutex_;  // Guards what follows. Only the step's clock is read under it.
  State state_;
  const StepClock* step_ = nullptr;
  bool step_decodes_ = false;
};

}  // namespace ballast
