#pragma once

#include <cstdint>
#include <optional>

namespace ballast {

class Lane;

// A request as the scheduler sees it. If a method throws, that job alone fails.
class Job {
 public:
  enum class Admission : uint8_t {
    kStarted,
    kNeedsRoom,     // It holds nothing, and later jobs wait behind it.
    kAwaitsLoad,    // Others pass it while its model opens,
    kAwaitsOthers,  // or while an earlier request that it follows runs.
  };
  enum class Progress : uint8_t { kWantsStep, kMore, kAwaitsOthers, kDone };

  virtual ~Job() = default;

  // Validates the request, and commits what it needs that cannot be reclaimed. It is called until it has
  // started. Throwing kNoRoom is like kNeedsRoom. If `its_turn` is false, it must not take memory ahead of
  // those who wait.
  virtual Admission Start(bool its_turn) = 0;
  // Does whatever needs no step of a model, and says what is next.
  virtual Progress Advance() = 0;

  // Where its steps are planned. It has one whenever it wants a step.
  virtual Lane* lane() { return nullptr; }
  // All that it has committed as a request on the host, if, as for a program, it has no other way to hold
  // memory.
  virtual std::optional<int64_t> committed_bytes() const { return std::nullopt; }
  // False while it finishes something that cannot be undone.
  virtual bool cancellable() const { return true; }
};

}  // namespace ballast
