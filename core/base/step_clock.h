#pragma once

#include <array>
#include <cstdint>
#include <mutex>

#include "core/base/units.h"

namespace ballast {

// Divides the time of one step by what the thread that leads it is doing. Any thread may read it meanwhile.
class StepClock {
 public:
  enum class Use : uint8_t {
    kComputing,
    kPaging,
    kNone,  // It has not begun, has ended, or is paused for other steps.
  };
  struct Times {
    Clock::duration computing{};
    Clock::duration paging{};
  };

  // While it lasts, this thread computes that clock's step.
  class Run {
   public:
    explicit Run(StepClock& clock);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

   private:
    StepClock* const paused_;  // The step that this one passes.
  };

  // While it lasts, this thread's step does not compute. It does nothing outside a step, or within another
  // interval.
  class Interval {
   public:
    explicit Interval(Use use);
    Interval(const Interval&) = delete;
    Interval& operator=(const Interval&) = delete;
    ~Interval();

   private:
    StepClock* clock_ = nullptr;
  };

  Times Read() const;

 private:
  void Switch(Use use);

  mutable std::mutex mutex_;  // Guards what follows. Nothing is called under it.
  Use use_ = Use::kNone;      // Only the step's thread changes it.
  Clock::time_point since_ = Clock::now();
  std::array<Clock::duration, 3> spent_{};
};

}  // namespace ballast
