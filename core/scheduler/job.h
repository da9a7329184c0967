#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/memory/reservation.h"

namespace ballast {

class Lane;

// A request as the scheduler sees it. If a method throws, that job alone fails.
class Job {
 public:
  enum class Admission : uint8_t {
    kStarted,
    kNeedsRoom,     // It holds nothing, has set its demand, and joins the line.
    kAwaitsLoad,    // Others pass it while its model opens,
    kAwaitsOthers,  // or while an earlier request that it follows runs.
    // Another thread works on what it holds. Others pass it, and it is not cancelled until it says something
    // else.
    kPreparing,
  };
  enum class Progress : uint8_t { kWantsStep, kMore, kAwaitsOthers, kDone };

  // What it would take if it started, roughly. That decides who may pass it while it waits, and whom it may
  // pass. One that cannot tell does neither, unless the other is soon over.
  struct Demand {
    static constexpr int64_t kUnknown = int64_t{1} << 50;

    std::string model;
    DeviceId device = kHost;
    int64_t bytes = kUnknown;  // On that device.
    int64_t room = 0;          // What it could have there, alone.
    int64_t steps = kUnknown;  // At most, with no others in them.
  };

  virtual ~Job() = default;

  // Validates the request, and commits what it needs that cannot be reclaimed. It is called until it has
  // started, the first time in order of arrival. Throwing kNoRoom is like kNeedsRoom. If `its_turn` is false,
  // it must not take memory ahead of those who wait.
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

  const Demand& demand() const { return demand_; }

 protected:
  Demand demand_;  // Start() sets it as soon as it knows.
};

}  // namespace ballast
